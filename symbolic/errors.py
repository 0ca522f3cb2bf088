"""Everything that the toolkit raises on purpose."""


class PostselectError(Exception):
    """The root of the toolkit's errors."""


class InputError(PostselectError, ValueError):
    """An argument is malformed."""


class LimitError(InputError):
    """An argument is well formed, but past a stated limit."""


class DerivationError(PostselectError, ValueError):
    """The quantity has no rule here, or does not exist for this model."""


class ConvergenceError(PostselectError, RuntimeError):
    """A numerical method did not reach its tolerance."""
