// All of tt_tensor's C++ interface. Of these headers, only convert.hpp includes xtensor.
#pragma once

#include "tt_tensor/api/convert.hpp"
#include "tt_tensor/api/errors.hpp"
#include "tt_tensor/api/files.hpp"
#include "tt_tensor/api/host_tensor.hpp"
#include "tt_tensor/api/mesh.hpp"
#include "tt_tensor/api/spec.hpp"
#include "tt_tensor/api/strided.hpp"
