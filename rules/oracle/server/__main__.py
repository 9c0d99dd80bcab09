"""Run by its path, so that `rules` itself is never imported."""

import json
import os
import sys
from importlib import import_module
from types import ModuleType

sys.modules["_bfcl_server"] = package = ModuleType("_bfcl_server")
package.__path__ = [os.path.dirname(__file__)]
import_module("_bfcl_server.start").main(json.loads(sys.argv[1]))
