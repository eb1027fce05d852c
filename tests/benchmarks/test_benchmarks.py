"""The benchmarks take hours, so only their imports and their tables are tested."""

import importlib
import pkgutil
import sys
from unittest.mock import MagicMock

import pytest

import benchmarks
from benchmarks import table
from benchmarks.timing import Candidate, Timing

MODULES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.ispkg]
PEERS_WITH_PYTORCH = ["encoders", "torch_search", "torch_training"]


@pytest.mark.parametrize("name", [name for name in MODULES if name != "__main__"])
def test_module_imports(name, monkeypatch):
    for peer in PEERS_WITH_PYTORCH:
        monkeypatch.setitem(sys.modules, f"benchmarks.peers.{peer}", MagicMock())
    importlib.import_module(f"benchmarks.{name}")


def test_row_has_median_rate_and_speedup_over_the_fastest_peer(monkeypatch, capsys):
    monkeypatch.setattr(table, "measure_limit", lambda precision: 1000)
    seconds = {"tfcap": [1, 2, 4], "slow": [10, 10, 10], "fast": [4, 4, 4]}
    timings = [Timing(Candidate(name, "x", list), seconds[name], None) for name in seconds]
    table.print_comparison([table.Workload("Task", 100, 500, "float32")], timings)
    assert capsys.readouterr().out == (
        "| Task, x | 50.0 | 25% | 2.00x (1.00 to 4.00) | 25.0 (fast, x); 10.0 (slow, x) |\n"
    )
