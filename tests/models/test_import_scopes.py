"""Model files in different directories import their own sibling modules."""

import gc
import json
import pickle
import subprocess
import sys
import weakref
from importlib import import_module
from textwrap import dedent

import pandas as pd
import pytest

import unseat
from tests.support.gates import OFFLINE, QUERIES, run_gate, write_policy
from tests.support.samples import make_labels, write_file
from unseat import UserCodeError
from unseat.models.references import load_object

# Each defines get_items(), which returns features.ITEMS.
IMPORT_STYLES = {
    "top level": "import features\ndef get_items(): return features.ITEMS",
    "star": "from features import *\ndef get_items(): return ITEMS",
    "in function": "def get_items():\n    from features import ITEMS\n    return ITEMS",
    "lazy keyword": "lazy import features\ndef get_items(): return features.ITEMS",
    "lazy from": "lazy from features import ITEMS\ndef get_items(): return ITEMS",
    "transitive": "def get_items():\n    import package.loader\n    return package.loader.load()",
    "thread": """
        from concurrent.futures import ThreadPoolExecutor
        from package.loader import load
        def get_items():
            with ThreadPoolExecutor() as pool:
                return pool.submit(load).result()""",
    "importlib": """
        from importlib import import_module
        def get_items(): return import_module("package.loader").load()""",
    "pickle": """
        import pickle
        def get_items(): return pickle.loads(b"cfeatures\\nITEMS\\n.")""",
    "pickle of a submodule": """
        import pickle
        def get_items(): return pickle.loads(b"cpackage.loader\\nload\\n.")()""",
    "own directory on sys.path": """
        import os, sys
        sys.path.insert(0, os.path.dirname(__file__))
        def get_items():
            import features
            return features.ITEMS""",
    "other directory on sys.path": """
        import os, sys
        sys.path.append(os.path.join(os.path.dirname(__file__), "package"))
        import loader
        def get_items(): return loader.load()""",
}
POOL_STYLES = {
    "sibling function": """
        from concurrent.futures import ProcessPoolExecutor
        from package.loader import load
        def get_items():
            with ProcessPoolExecutor(1) as pool:
                return pool.submit(load).result()""",
    "own function": """
        from multiprocessing import Pool
        import features
        def load():
            print("in the worker", flush=True)
            return features.ITEMS
        def get_items():
            with Pool(1) as pool:
                return pool.apply_async(load).get(timeout=60)""",
    "own class and conditional sys.path entry": """
        import os, sys
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        if (directory := os.path.join(os.path.dirname(__file__), "package")) not in sys.path:
            sys.path.append(directory)
        import loader
        class Ranker:
            def load(self): return loader.load()
        POOL = ProcessPoolExecutor(1, get_context("spawn"))
        def get_items():
            with POOL:
                return POOL.submit(Ranker().load).result()""",
}
ITEMS = {"v1": ["hit", "miss"], "v2": ["miss", "hit"]}


@pytest.fixture(autouse=True)
def _restore_import_state(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("features", "package", "package.loader"):
        sys.modules.pop(name, None)


def write_models(source):
    for version, items in ITEMS.items():
        write_file(f"{version}/features.py", f"ITEMS = {items}")
        write_file(
            f"{version}/package/loader.py", "def load():\n import features\n return features.ITEMS"
        )
        write_file(
            f"{version}/model.py", f"{dedent(source)}\ndef rank(query_id): return get_items()"
        )
    return [f"{version}/model.py:rank" for version in ITEMS]


@pytest.mark.slow
@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_compare_isolates_sibling_modules(style):
    result = unseat.compare(
        *write_models(IMPORT_STYLES[style]), labels=make_labels(3), metrics="mrr"
    )
    assert result.results[0].gap == 1 / 2 - 1


@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_interleaved_calls(style):
    first, second = (load_object(source, {}) for source in write_models(IMPORT_STYLES[style]))
    assert [rank("q") for rank in (second, first, second)] == [ITEMS[v] for v in ("v2", "v1", "v2")]


@pytest.mark.slow
@pytest.mark.parametrize("style", POOL_STYLES)
def test_process_pool(style):
    result = unseat.compare(*write_models(POOL_STYLES[style]), labels=make_labels(1), metrics="mrr")
    assert result.results[0].gap == 1 / 2 - 1


@pytest.mark.slow
def test_process_pool_through_cli():
    write_file("labels.csv", "query_id,item_id,label\nq,hit,1\nq,miss,0\n")
    command = [
        sys.executable,
        "-m",
        "unseat",
        "compare",
        *write_models(POOL_STYLES["own function"]),
    ]
    command += ["--labels", "labels.csv", "-m", "mrr", "--json"]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert json.loads(process.stdout)["results"][0]["gap"] == 1 / 2 - 1
    assert "in the worker" in process.stderr


@pytest.mark.slow
def test_module_level_pool_raises_without_hanging():
    champion, _ = write_models("""
        from multiprocessing import Pool
        def load(): return []
        with Pool(1) as pool:
            pool.apply_async(load).get(timeout=60)""")
    with pytest.raises(UserCodeError, match="not at module level"):
        load_object(champion, {})


def test_reloaded_function_is_picklable_until_collected():
    write_file("model.py", "def rank(query_id): return []")
    first, second = (load_object("model.py:rank", {}) for _ in range(2))
    gc.collect()
    assert first is not second
    assert pickle.loads(pickle.dumps([first, second])) == [first, second]
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("style", ["top level", "pickle"])
def test_module_of_the_calling_program_is_shared_only_with_its_directory(style, monkeypatch):
    sources = write_models(IMPORT_STYLES[style])
    monkeypatch.syspath_prepend("v1")
    import_module("features").ITEMS = ["changed"]
    first, second = (load_object(source, {}) for source in sources)
    assert (first("q"), second("q")) == (["changed"], ITEMS["v2"])
    assert pickle.loads(b"cfeatures\nITEMS\n.") == ["changed"]


def test_sibling_does_not_shadow_a_library():
    write_file("v1/json.py", "raise RuntimeError")
    write_file("v1/scipy/notes.txt", "")
    write_file(
        "v1/numpy.py", "import json, numpy, scipy.stats\nvalue = numpy.add(json.loads('1'), 1)"
    )
    assert load_object("v1/numpy.py:value", {}) == 2


def test_gate_rejects_a_worse_sibling_module():
    champion, challenger = write_models(IMPORT_STYLES["in function"])
    write_policy({"offline": OFFLINE})
    unseat.window.cut("main", labels=make_labels(QUERIES), life="520w", reason="test")
    unseat.promote(champion, version="1", untrained=True, reason="first")
    assert run_gate(challenger, version="2").outcome == "rejected"


def test_data_frame_reply_is_a_model_error():
    def rank(query_id):
        return pd.DataFrame({"item_id": ["hit"]})

    with pytest.raises(UserCodeError):
        unseat.compare(rank, rank, labels=make_labels(3))
