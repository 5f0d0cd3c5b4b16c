// How one tile is stored. Faces of up to 16 rows by 16 columns follow each other row by row, and a face's rows
// are its groups of 16 values. The groups of a 32x32 tile:
//
//                 columns 0-15   columns 16-31
//   rows  0-15       0 to 15       16 to 31
//   rows 16-31      32 to 47       48 to 63
//
// A block-float tile holds an exponent byte for each group, zeros up to a multiple of 16 bytes, then the codes.
#pragma once

#include "tt_tensor/codec/element.hpp"

namespace tt_tensor {

constexpr size_t group_size = 16;
constexpr size_t face_height = 16;
constexpr size_t usual_side = 32;  // of a tile

// How a group gets its exponent and its codes.
//
//   Ttnn    On the host, ttnn takes the largest exponent among the values, and rounds them with ties to even.
//   Search  It takes one less, and clips the values to fit, if that lowers their squared error. It measures the errors
//           to a 512th of the larger step.
//   Once    A chip truncates each value to bfloat16, and takes the largest exponent. It rounds to seven bits with ties
//           away from zero, and a code of four bits keeps the top three of those.
//   Twice   As `Once`, but each bfloat16 is first rounded to six bits of mantissa, also with ties away from zero.
//           That can raise the exponent. A float32 just below the least normal one rises to it, and a bfloat16 does
//           not.
enum class Rounding { Ttnn, Search, Once, Twice };

constexpr bool is_chips(Rounding rounding) { return rounding == Rounding::Once || rounding == Rounding::Twice; }

// Below this, a code may stand for a subnormal. The search leaves such groups, and those with NaN or infinity.
constexpr unsigned lowest_searched_exponent = 9;

struct TileFormat {
  size_t height, width;
  Element element;   // what a plain tile stores, or what values are rounded to before they become block floats
  size_t code_bits;  // 8 or 4 for block floats, otherwise 0

  constexpr size_t face_rows() const { return height < face_height ? height : face_height; }
  // The group that starts a row. The one to its right, if any, is `face_rows()` further on.
  constexpr size_t first_group(size_t row) const { return row / face_height * width + row % face_height; }
  constexpr size_t groups() const { return height * width / group_size; }
  constexpr size_t exponent_bytes() const { return code_bits ? (groups() + 15) / 16 * 16 : 0; }
  constexpr size_t group_bytes() const {
    return code_bits ? group_size * code_bits / 8 : group_size * size_of(element);
  }
  constexpr size_t bytes() const { return exponent_bytes() + groups() * group_bytes(); }
};

}  // namespace tt_tensor
