# Pointers into NumPy arrays. Cython's typed memoryviews would triple the time to compile.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
)
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc

DEF MOST_ARRAYS = 12


cdef class Arrays:
    """The C-contiguous arrays and the scratch memory of one call, which last as long as this."""

    cdef Py_buffer views[MOST_ARRAYS]
    cdef void* memory[MOST_ARRAYS]
    cdef int viewed, allocated

    cdef void* view(self, array, size_t item_size, int flags) except? NULL:
        assert self.viewed < MOST_ARRAYS
        cdef Py_buffer* view = &self.views[self.viewed]
        PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | flags)
        self.viewed += 1
        if <size_t>view.itemsize != item_size:
            raise TypeError("An array of another precision than the kernel's.")
        return view.buf

    cdef const real* reals(self, array) except? NULL:
        if array is None:
            return NULL
        return <const real*>self.view(array, sizeof(real), 0)

    cdef real* output(self, array) except? NULL:
        if array is None:
            return NULL
        return <real*>self.view(array, sizeof(real), PyBUF_WRITABLE)

    cdef const int64_t* integers(self, array) except? NULL:
        return <const int64_t*>self.view(array, sizeof(int64_t), 0)

    cdef const int* flag(self, array) except? NULL:
        return <const int*>self.view(array, sizeof(int), 0)

    cdef vec* vectors(self, int64_t count) except NULL:
        """Uninitialised, and starting on a cache line."""
        assert self.allocated < MOST_ARRAYS
        cdef void* memory = malloc(count * sizeof(vec) + 63)
        if memory == NULL:
            raise MemoryError(f"The alignment needs {count * sizeof(vec):,} bytes.")
        self.memory[self.allocated] = memory
        self.allocated += 1
        return <vec*>((<uintptr_t>memory + 63) // 64 * 64)

    def __dealloc__(self):
        cdef int n
        for n in range(self.viewed):
            PyBuffer_Release(&self.views[n])
        for n in range(self.allocated):
            free(self.memory[n])
