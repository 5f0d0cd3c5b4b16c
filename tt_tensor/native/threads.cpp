#include "tt_tensor/native/threads.hpp"

#include <sched.h>

#include <cstdlib>

#include "tt_tensor/api/strided.hpp"
#include "tt_tensor/native/messages.hpp"

namespace tt_tensor {
namespace {

constexpr size_t max_threads = 1024;
// Less work than this is done sooner than a thread starts.
constexpr size_t bytes_per_thread = 1 << 20;
constexpr auto threads_variable = "TT_TENSOR_NUM_THREADS";

std::atomic<size_t> chosen_threads = 0;  // or 0 for the default

std::optional<size_t> threads_in_environment() {
  const char* const value = std::getenv(threads_variable);
  std::istringstream text(value ? value : "");
  if ((text >> std::ws).eof()) return std::nullopt;
  long long count = 0;
  if (!(text >> count) || !(text >> std::ws).eof() || count < 1 || size_t(count) > max_threads) {
    throw SpecError(
        words(threads_variable, " is '", printable(value), "'; set it to a whole number from 1 to ", max_threads));
  }
  return count;
}

size_t usable_cores() {
#if defined(__linux__)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(std::thread::hardware_concurrency(), 1u);
}

}  // namespace

void set_num_threads(std::optional<size_t> count) {
  if (count && (*count < 1 || *count > max_threads)) {
    throw SpecError(
        words("set_num_threads: got ", *count, "; pass a number from 1 to ", max_threads, ", or std::nullopt"));
  }
  chosen_threads = count.value_or(0);
}

size_t get_num_threads() {
  if (const size_t chosen = chosen_threads) return chosen;
  const std::optional<size_t> given = threads_in_environment();
  return given ? *given : usable_cores();
}

Workers workers_for(size_t bytes) {
  const size_t wanted = bytes / bytes_per_thread;
  return {wanted <= 1 ? 1 : std::min(wanted, get_num_threads())};
}

}  // namespace tt_tensor
