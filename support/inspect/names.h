/* Kernels' names as they were written. */
#pragma once

/* "ns::scale<float>" for _ZN2ns5scaleIfEEvPT_, in memory that the caller frees; NULL if there is none left.
 * The symbol itself where it is not mangled, or where this machine has no C++ library to read it. */
char *plain_name(const char *symbol);
