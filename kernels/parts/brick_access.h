/* What one access of parts/bricks.cuh to global memory takes: an element, two adjacent pixels of a channel,
 * or eight adjacent channels of a pixel. The host includes this file too. */
#pragma once

enum { BY_ELEMENTS, BY_PAIRS, BY_OCTETS };
