"""Process the notebooks into _proc/, for Quarto.

nbdev's own commands would also try to install Quarto as root."""

from nbdev.config import get_config
from nbdev.serve import proc_nbs

# At the top level, because nbdev's worker processes import this file anew.
get_config()["renderer"] = "reference.Reference"

if __name__ == "__main__":
    proc_nbs()
