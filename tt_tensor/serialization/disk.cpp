#include "tt_tensor/serialization/disk.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/xattr.h>
#endif

#include <cerrno>
#include <cstdio>
#include <random>
#include <tuple>

#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/native/threads.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

constexpr size_t bytes_per_read = 2 << 20;
constexpr size_t block_size = 1 << 18;  // atomic.py says why a file is written in these
constexpr int write_attempts = 5;

[[noreturn]] void refuse_access(std::string_view action, int cause) {
  const std::error_code code(cause, std::generic_category());
  throw FileAccessError(words("cannot ", action, " it: ", code.message()), code);
}

// Returns the result of a system call, and makes it again if a signal interrupts it.
template <class Call>
auto system_call(std::string_view action, const Call& call) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) refuse_access(action, errno);
  }
}

auto stamp(const struct stat& status) {
#if defined(__APPLE__)
  return std::tuple(status.st_size, status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec);
#else
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
#endif
}

// Whether the new file now has the access control list of the old, or none as it had none.
bool inherit_acl([[maybe_unused]] int descriptor, [[maybe_unused]] const char* old) {
#if defined(__linux__)
  constexpr auto name = "system.posix_acl_access";
  std::vector<char> list(1 << 16);  // the most that an attribute holds
  const ssize_t size = getxattr(old, name, list.data(), list.size());
  if (size >= 0) return fsetxattr(descriptor, name, list.data(), size_t(size), 0) == 0;
  if (errno != ENODATA) return errno == ENOTSUP;
  return fremovexattr(descriptor, name) == 0 || errno == ENODATA || errno == ENOTSUP;  // the folder's default
#else
  return true;
#endif
}

// Lets nobody read the new file who could not read the old. A step that is refused grants nothing.
void inherit_access(int descriptor, const char* path, const struct stat& old) {
  // Only root may give a file away, but a member may give it to the group.
  const bool has_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, -1, old.st_gid) == 0;
  mode_t mode = old.st_mode & 0777;
  // Otherwise the group's bits would serve other people, who get what everybody had.
  if (!has_group || !inherit_acl(descriptor, path)) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(descriptor, mode);  // some file systems have no modes
}

std::filesystem::path sibling_of(const std::filesystem::path& path) {
  std::random_device random;
  char name[64];
  std::snprintf(name, sizeof name, ".tt-tensor-%08x%08x.partial", random(), random());
  return path.parent_path() / name;
}

// Returns false if the sibling was gone when its turn came.
bool write_and_rename(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts) {
  const std::filesystem::path sibling = sibling_of(path);
  struct stat old;
  const bool replaces = stat(path.c_str(), &old) == 0;
  const Descriptor file(system_call(
      "write", [&] { return open(sibling.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666); }));
  try {
    flock(file.get(), LOCK_EX | LOCK_NB);  // some network file systems have no locks
    if (replaces) inherit_access(file.get(), path.c_str(), old);
    size_t position = 0;
    for (auto left : parts) {
      while (!left.empty()) {
        const size_t count = std::min(left.size(), block_size - position % block_size);
        const size_t written = system_call("write", [&] { return write(file.get(), left.data(), count); });
        left = left.subspan(written);
        position += written;
      }
    }
    system_call("write", [&] { return fsync(file.get()); });
    if (rename(sibling.c_str(), path.c_str()) == 0) return true;
    if (errno == ENOENT) return false;
    refuse_access("write", errno);
  } catch (...) {
    unlink(sibling.c_str());
    throw;
  }
}

}  // namespace

Descriptor::~Descriptor() { close(number_); }

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(system_call("read", [&] { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); })) {
  system_call("read", [&] { return fstat(descriptor_.get(), &status_); });
  if (!S_ISREG(status_.st_mode)) {
    throw FileAccessError("cannot read it: Not a regular file", std::make_error_code(std::errc::invalid_argument));
  }
}

void InputFile::read(std::span<std::byte> into) const {
  const FormatError changed("it changed while it was being read; start again");
  parallel_for(ceil_div(into.size(), bytes_per_read), workers_for(into.size()), [&](size_t first, size_t last) {
    const size_t end = std::min(last * bytes_per_read, into.size());
    for (size_t at = first * bytes_per_read; at < end;) {
      const size_t wanted = std::min(end - at, bytes_per_read);
      const auto count = system_call("read", [&] { return pread(descriptor_.get(), &into[at], wanted, off_t(at)); });
      if (count == 0) throw changed;
      at += size_t(count);
    }
  });
  struct stat now;
  system_call("read", [&] { return fstat(descriptor_.get(), &now); });
  if (stamp(now) != stamp(status_)) throw changed;
}

void write_atomically(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts) {
  // A sweep can take the sibling before it is locked, or from a machine that does not see the lock.
  for (int attempt = 0; attempt < write_attempts; ++attempt) {
    if (write_and_rename(path, parts)) return;
  }
  refuse_access("write", ENOENT);
}

}  // namespace tt_tensor
