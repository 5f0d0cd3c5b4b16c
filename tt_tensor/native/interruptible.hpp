// Runs C++ work without the GIL, and lets Ctrl-C stop it.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>

#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

// Calls `job(workers)`, which hands `workers` to `parallel_for`. Raises what a signal handler raised meanwhile.
template <class Job>
void run_interruptibly(std::size_t threads, const Job& job) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL can mean waiting for another Python thread, so look seldom.
  constexpr auto interval = std::chrono::milliseconds(50);
  auto due = Clock::now() + interval;
  bool interrupted = false;

  const auto cancelled = [&] {
    if (!interrupted && Clock::now() >= due) {
      pybind11::gil_scoped_acquire gil;
      interrupted = PyErr_CheckSignals() != 0;
      due = Clock::now() + interval;
    }
    return interrupted;
  };
  {
    pybind11::gil_scoped_release no_gil;
    job(Workers{threads, std::cref(cancelled)});
  }
  if (interrupted) throw pybind11::error_already_set();
}

}  // namespace tt_tensor
