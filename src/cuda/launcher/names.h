/* Kernels' names as they were written. */
#pragma once

/* "ns::scale<float>(float*)" for _ZN2ns5scaleIfEEvPT_, in memory that the caller frees; NULL if there is none
 * left. The symbol itself where it is not mangled, or where this machine has no C++ library to read it. */
char *wk_name_of_symbol(const char *symbol);

/* 0 if `wanted` does not stand for this name, and else the higher the less it leaves out. */
int wk_name_closeness(const char *name, const char *wanted);
