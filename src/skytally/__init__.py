"""Count vehicles per car park in satellite and aerial imagery.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that
`import skytally` costs nothing.
"""

import lazy_loader

__version__ = "0.3.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
