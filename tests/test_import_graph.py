"""The package's layering, checked on its import statements.

Imports inside functions and under `TYPE_CHECKING` count too.
"""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.helpers.environment import REPOSITORY_ROOT

PACKAGE = "lfsr_plugin"
STARTUP_MODULE = "_lfsr_startup"
# Each layer may import only those before it. docs/architecture.md describes them.
LAYERS = [
    "version",
    "errors",
    "utils",
    "lightfield",
    "geometry",
    "degradations",
    "rendering",
    "formats",
    "archs",
    "losses",
    "weights",
    "checkpoints",
    "metrics",
    "data",
    "inference",
    "training",
    "evaluation",
    "report",
    "integration",
    "commands",
    "cli",
    "__main__",
]


def build_import_graph(root):
    """Map each of the project's modules under `root` to the set of those that it imports."""
    paths = {}
    for path in [*(root / PACKAGE).rglob("*.py"), *root.glob(f"{STARTUP_MODULE}.py")]:
        parts = path.relative_to(root).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    return {
        module: (set(iter_imports(path, paths)) & paths.keys()) - {module}
        for module, path in paths.items()
    }


def iter_imports(path, known_modules):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}:{node.lineno} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in known_modules else node.module


def get_layer_index(module):
    """Return the index of `module` in `LAYERS`.

    The start-up hook belongs to `integration`. So does the top-level package, which installs it.
    """
    is_integration = module in (PACKAGE, STARTUP_MODULE)
    return LAYERS.index("integration" if is_integration else module.split(".")[1])


def find_layer_violations(graph):
    return sorted(
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    )


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def graph():
    return build_import_graph(REPOSITORY_ROOT)


def test_layers_match_discovered_packages(graph):
    discovered = {module.split(".")[1] for module in graph if "." in module}
    assert discovered == set(LAYERS)


def test_packages_import_only_earlier_layers(graph):
    assert find_layer_violations(graph) == []


def test_modules_have_no_import_cycle(graph):
    assert find_cycle(graph) is None


def test_startup_hook_is_not_imported_below_integration(graph):
    importers = [module for module, imports in graph.items() if STARTUP_MODULE in imports]
    assert importers
    assert min(map(get_layer_index, importers)) >= LAYERS.index("integration"), importers


@pytest.mark.parametrize(
    "source",
    [
        "import lfsr_plugin.cli.parser",
        "from lfsr_plugin.cli import parser",
        "def run():\n    from lfsr_plugin.cli.parser import main",
    ],
)
def test_checks_detect_upward_import_and_cycle(tmp_path, source):
    sources = {"utils/config.py": source, "cli/parser.py": "import lfsr_plugin.utils.config"}
    for relative_path, text in sources.items():
        path = tmp_path / PACKAGE / relative_path
        path.parent.mkdir(parents=True)
        path.write_text(text)
    graph = build_import_graph(tmp_path)
    assert find_layer_violations(graph) == [("lfsr_plugin.utils.config", "lfsr_plugin.cli.parser")]
    assert set(find_cycle(graph)) == graph.keys()
