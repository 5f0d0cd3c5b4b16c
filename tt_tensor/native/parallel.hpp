// A parallel loop. Its threads live for one call, so there is no pool for `fork` to break.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace tt_tensor {

struct Workers {
  std::size_t threads = 1;
  // Polled by the calling thread between batches; true abandons the rest of the loop.
  std::function<bool()> cancelled = nullptr;
};

// Calls `body(begin, end)` on batches that together cover [0, count). Rethrows the first exception.
//
// Each thread starts on a share of its own, so that two seldom fault on one huge page, and then helps the others.
template <class Body>
void parallel_for(std::size_t count, const Workers& workers, const Body& body) {
  constexpr std::size_t batches_per_share = 32;
  constexpr std::size_t largest_batch = 512;  // cancelling waits for a batch to end
  const std::size_t threads = std::clamp<std::size_t>(workers.threads, 1, std::clamp<std::size_t>(count, 1, 1024));
  const std::size_t share = count / threads + 1, batch = std::min(share / batches_per_share + 1, largest_batch);
  std::vector<std::atomic<std::size_t>> taken(threads);
  std::atomic<bool> stopped = false;
  std::exception_ptr failure;

  const auto work = [&](std::size_t self) {
    try {
      for (std::size_t turn = 0; turn < threads; ++turn) {
        const std::size_t owner = (self + turn) % threads, end = std::min((owner + 1) * share, count);
        for (std::size_t begin; !stopped && (begin = owner * share + taken[owner].fetch_add(batch)) < end;) {
          body(begin, std::min(begin + batch, end));
          if (self == 0 && workers.cancelled && workers.cancelled()) stopped = true;
        }
      }
    } catch (const std::exception&) {
      if (!stopped.exchange(true)) failure = std::current_exception();
    }
  };

  std::vector<std::thread> started;
  started.reserve(threads - 1);
  try {
    while (started.size() + 1 < threads) started.emplace_back(work, started.size() + 1);
  } catch (const std::exception&) {
    // The system has no more threads to give; those that started do all the work.
  }
  work(0);
  for (auto& thread : started) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tt_tensor
