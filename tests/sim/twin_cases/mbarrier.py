"""Cases for kernels/arch/mbarrier.cuh."""

from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    data = random_words(rng, 7, 32)
    yield Case("hand over", Launch("hand_over", data, values=(7,), threads=64, shared_bytes=528), data)
