"""Mutation testing of the library: python scripts/mutate.py [PATTERN]

Each mutant makes one change in a copy of the source, and must fail a test. In formulas, that is an
operator or a number. In set-ups, tables and `diff`, it may also be a condition or an option. Unlike
mutmut, this reaches decorated functions, which hold most of the formulas. Mutants run in forks of
this process, so that the libraries are imported once.
"""

import ast
import multiprocessing
import os
import re
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).parents[1]
TIMEOUT_SECONDS = 40
PRELOADED = "torch._dynamo scipy.stats pandas sklearn.linear_model sklearn.metrics hypothesis"
# By test file: the modules whose formulas it tests.
MODULES = {
    "plugin/test_measurements.py": "stats/{bounded,fits,means,proportions,quantiles}",
    "science/test_certificate.py": "unifconv/{certificate,evaluation/binomial,problems/finite}",
    "science/test_linear.py": "unifconv/{linear,evaluation/pacbayes,problems/base}",
    "science/test_networks.py": "unifconv/{evaluation/bounds,problems/expnet,spheres}",
    "science/test_measures.py": "unifconv/{measures}",
    "science/test_tables.py": "bounds/{requirements}",
    "science/test_ranking.py": "bounds/{scores}",
}
LOGIC_MODULES = {
    "science/test_mnist_setup.py": "unifconv/{problems/mnist,training/trainer}",
    "science/test_tables.py": "bounds/{user_tables,row_validation}",
    "science/test_ranking.py": "bounds/{blocks}",
    "plugin/test_diff.py": "reports/{diff}",
}
COMPARISON_SWAPS = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Eq: ast.NotEq, ast.In: ast.NotIn}
COMPARISON_SWAPS |= {second: first for first, second in COMPARISON_SWAPS.items()}
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
SWAPS |= {ast.Pow: ast.Mult, ast.USub: ast.UAdd}


def list_nodes(tree):
    """List the nodes of function bodies, apart from those that only validate arguments."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    nodes = dict.fromkeys(node for function in functions for node in ast.walk(function))
    for node in list(nodes):
        is_guard = isinstance(node, ast.Call) and ast.unparse(node.func).startswith("require_")
        if is_guard or isinstance(node, ast.Raise | ast.Slice):
            for descendant in ast.walk(node):
                nodes.pop(descendant, None)
    return list(nodes)


def list_mutations(tree, includes_logic):
    """List each node with the attribute to replace, and its new value."""
    mutations = []
    for node in list_nodes(tree):
        if type(getattr(node, "op", None)) in SWAPS:
            mutations.append((node, "op", SWAPS[type(node.op)]()))
            operands = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.Constant)]
            mutations += [
                (n, "value", n.value + 1) for n in operands if type(n.value) in (int, float)
            ]
        if includes_logic:
            mutations += list_logic_mutations(node)
    return mutations


def list_logic_mutations(node):
    if isinstance(node, ast.Compare) and type(node.ops[0]) in COMPARISON_SWAPS:
        return [(node, "ops", [COMPARISON_SWAPS[type(node.ops[0])](), *node.ops[1:]])]
    if isinstance(node, ast.BoolOp):
        return [(node, "op", ast.Or() if isinstance(node.op, ast.And) else ast.And())]
    if isinstance(node, ast.IfExp):
        return [(node, "body", ast.Constant(0))]
    if isinstance(node, ast.keyword) and isinstance(node.value, ast.Attribute):
        return [(node, "value", ast.Constant(False))]
    return []


def mutate_source(source, includes_logic, index):
    """Return the mutated source, and a description of the change."""
    tree = ast.parse(source)
    node, attribute, value = list_mutations(tree, includes_logic)[index]
    original = ast.unparse(node)
    setattr(node, attribute, value)
    return ast.unparse(tree), f"{node.lineno}: {original} → {ast.unparse(node)}"


def run_mutant(task):
    """Return the mutant's description, and whether the tests pass with it."""
    test_file, file, mutation = task
    with TemporaryDirectory() as directory:
        for name in ("lib", "fixtures"):
            shutil.copytree(ROOT / name, Path(directory, name), symlinks=True)
            sys.path.insert(0, str(Path(directory, name)))
        description = "without a mutation"
        if mutation:
            source, description = mutate_source((ROOT / file).read_text("utf-8"), *mutation)
            Path(directory, file).write_text(source, encoding="utf-8")
        if (process_id := os.fork()) == 0:
            signal.alarm(TIMEOUT_SECONDS if mutation else 0)
            os.chdir(directory)
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            options = ["-x", "--assert=plain", "--tb=no", "--disable-plugin-autoload"]
            os._exit(pytest.main([*options, "-k", "not calibration", f"lib/tests/{test_file}"]))
        return f"{file}:{description}", os.waitpid(process_id, 0)[1] == 0


def list_tasks(pattern):
    sources = [*ROOT.glob("lib/**/*.py"), *ROOT.glob("fixtures/**/*.py")]
    for test_file, modules in [*MODULES.items(), *LOGIC_MODULES.items()]:
        includes_logic = modules in LOGIC_MODULES.values()
        prefix, _, names = modules.rstrip("}").partition("{")
        for name in names.split(","):
            (file,) = [path for path in sources if path.match(f"{prefix}{name}.py")]
            if re.search(pattern, str(file)):
                count = len(list_mutations(ast.parse(file.read_bytes()), includes_logic))
                yield from (
                    (test_file, file.relative_to(ROOT), (includes_logic, index))
                    for index in range(count)
                )


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for module_name in PRELOADED.split():
        import_module(module_name)
    tasks, survivor_count = list(list_tasks("".join(sys.argv[1:]))), 0
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        baselines = {(test_file, test_file, None) for test_file, _, _ in tasks}
        for description, passes in pool.imap(run_mutant, baselines):
            assert passes, f"{description} fails"
        for description, passes in pool.imap(run_mutant, tasks):
            if passes:
                survivor_count += 1
                print("survived", description, flush=True)
    print(f"{len(tasks) - survivor_count} of {len(tasks)} mutants were killed")
