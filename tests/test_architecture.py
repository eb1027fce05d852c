"""import-linter checks the order of the packages. This checks what it cannot."""

import subprocess
import sys

PACKAGES_WITHOUT_TENSORFLOW = "storage settings process text images datasets metrics runs"
MODULES_IMPORTED_ON_FIRST_USE = {"tfcap.text.pieces"}


def test_lower_packages_import_without_tensorflow():
    program = f"""
import importlib, pkgutil, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
for name in {PACKAGES_WITHOUT_TENSORFLOW.split()}:
    package = importlib.import_module(f"tfcap.{{name}}")
    for module in pkgutil.walk_packages(package.__path__, f"tfcap.{{name}}."):
        if module.name not in {MODULES_IMPORTED_ON_FIRST_USE}:
            importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
