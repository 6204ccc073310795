"""Putting arrays on a device, and getting them back."""

from gpusvm._backends import choose_backend


def send(device, array):
    with (backend := choose_backend(device, None, 0)).active():
        if not hasattr(array, "tocsr"):
            return backend.asarray(array)
        if hasattr(backend.cupy, "csr_matrix"):
            return backend.cupy.csr_matrix(array)
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(array)


def fetch(device, array):
    with (backend := choose_backend(device, None, 0)).active():
        assert array.device.id == backend.index
        return backend.download(array)[0]
