"""Ways to break the emulated GPU."""

WRONG_TILES = ("exp2(lesser(x, T(0)))", "exp2(T(0.999) * x)")


def raising(error):
    def fail(*_):
        raise error

    return fail
