"""Whether values span so many powers of ten that only logarithms show them all."""

from gpq.engine._relative_error import decades_of as decades_of
