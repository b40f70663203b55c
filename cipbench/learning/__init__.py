"""A toolkit for methods that train networks on pairs. docs/methods/learning.md is its guide.

A `LearnedMethod` names a `Model`, which learns and draws z = encode(x). Around the model, a
`Pipeline` puts the `Representation` of x, that of y, and any `MeanNetwork`.
"""

import lazy_loader

# The names in __init__.pyi load on first use, so that listing plugins does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
