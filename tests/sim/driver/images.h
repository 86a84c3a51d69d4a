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

/* NULL and 0 bytes if there is no such section. */
const void *sim_section(const sim_image *image, const char *name, size_t *bytes);

/* These two describe an image's kernel by its place among them, and give false after the last. */
bool sim_describe_simulated(const sim_image *image, void *library, int index, sim_traits *traits);
bool sim_describe_real(const sim_image *image, int index, sim_traits *traits);

/* The image itself, or a fatbin's cubin if that is not compressed; NULL if the chip can run neither. */
const void *sim_image_for_chip(const void *image, int capability);

/* A twin that the shared library calls although its target has no such instruction; NULL if there is none. */
const char *sim_twin_beyond_target(const sim_image *image, const sim_kernel *kernel);

/* Gives a handle for dlsym and dlclose. */
CUresult sim_image_open(const sim_image *image, void **library);

/* Writes FOLDER/HASH.cubin, .ptx or .so. */
CUresult sim_image_dump(const sim_image *image, const char *folder);
