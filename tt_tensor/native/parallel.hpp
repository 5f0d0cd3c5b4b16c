// A parallel loop. Its threads live for one call, so there is no pool for `fork` to break.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tt_tensor {

struct Workers {
  std::size_t threads = 1;
  // Polled by the calling thread between batches; true abandons the rest of the loop.
  std::function<bool()> cancelled = nullptr;
};

// Calls `body(begin, end)` on batches that together cover [0, count). Rethrows the first exception.
template <class Body>
void parallel_for(std::size_t count, const Workers& workers, const Body& body) {
  // Few enough that threads seldom fault on the same huge page, and enough to even out their load.
  constexpr std::size_t batches_per_thread = 16;
  constexpr std::size_t largest_batch = 512;  // cancelling waits for a batch to end
  const std::size_t threads = std::clamp<std::size_t>(workers.threads, 1, std::clamp<std::size_t>(count, 1, 1024));
  const std::size_t batch = std::min(count / (threads * batches_per_thread) + 1, largest_batch);
  std::atomic<std::size_t> next = 0;
  std::mutex failure_lock;
  std::exception_ptr failure;

  const auto work = [&](bool polls) {
    try {
      for (std::size_t begin; (begin = next.fetch_add(batch)) < count;) {
        body(begin, std::min(begin + batch, count));
        if (polls && workers.cancelled && workers.cancelled()) next = count;
      }
    } catch (const std::exception&) {
      const std::lock_guard lock(failure_lock);
      if (!failure) failure = std::current_exception();
      next = count;
    }
  };

  std::vector<std::thread> started;
  started.reserve(threads - 1);
  try {
    while (started.size() + 1 < threads) started.emplace_back(work, false);
  } catch (const std::exception&) {
    // The system has no more threads to give; those that started do all the work.
  }
  work(true);
  for (auto& thread : started) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tt_tensor
