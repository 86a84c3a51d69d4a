/* An image is an ELF file: a shared library from the NVRTC stand-in, or a cubin from the real NVRTC. The real
 * one's PTX is text. */
#pragma once

#include "driver/standin.h"

#include <elf.h>

typedef Elf64_Ehdr sim_image;

bool sim_is_image(const void *image);
bool sim_is_real_ptx(const void *image);
bool sim_is_cubin(const sim_image *image);
size_t sim_image_bytes(const sim_image *image);

/* Of the cubin's kernel with this name; -1 if it has none. */
int sim_cubin_registers(const sim_image *image, const char *name);

/* A twin that the shared library calls although its target has no such instruction; NULL if there is none. */
const char *sim_twin_beyond_target(const sim_image *image, const sim_kernel *kernel);

/* Gives a handle for dlsym and dlclose. */
CUresult sim_image_open(const sim_image *image, void **library);

/* Writes FOLDER/HASH.cubin, .ptx or .so. */
CUresult sim_image_dump(const sim_image *image, const char *folder);
