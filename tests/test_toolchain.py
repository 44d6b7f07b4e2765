import ctypes
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from pijit.ge import cache, llvm, toolchain

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def module_of(body):
    module = llvm.Module()
    code = module.function("f", "double", ["double"], export=True)
    code.ret(body(code, code.params[0]))
    return module


def scaling(factor):
    return module_of(lambda code, x: x * factor)


def run(module, x):
    library = toolchain.link(module, ["f"])
    return UNARY(library["f"])(x)


def is_executable(address):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
    return any(int(low, 16) <= address < int(high, 16) for low, high in spans)


def test_a_product_and_a_sum_are_rounded_separately():
    x = 1 + 2.0**-30
    assert run(module_of(lambda code, x: x * x - 1.0), x) == x * x - 1.0


def test_symbols_come_from_the_process():
    assert run(module_of(lambda code, x: code.call("cbrt", "double", x)), 8.0) == 2.0


def test_wide_division_finds_its_support_library():
    def body(code, x):
        wide = code.cast("fptoui", x, "i128")
        return code.cast("uitofp", code.binary("urem", wide * wide, wide - 3), "double")

    assert run(module_of(body), 2.0**40) == 9.0


def test_a_missing_symbol_is_an_exception():
    with pytest.raises(RuntimeError):
        run(module_of(lambda code, x: code.call("pijit_has_no_such_symbol", "double", x)), 1.0)


def test_ir_and_assembly_can_be_read():
    module = llvm.Module()
    code = module.function("f", "void", ["ptr", "i64"], export=True)
    with code.loop(0, code.params[1]) as index:
        item = code.offset(code.params[0], index, "double")
        code.store(code.load("double", item) * 3.0, item)
    code.ret()
    assert "alloca" in module.text() and "alloca" not in toolchain.optimised(module)
    assert "mul" in toolchain.assembly(module)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_outlives_the_finalisers_of_its_cycle_and_is_then_unloaded():
    class Owner:
        def __del__(self):
            seen.append(is_executable(self.library["f"]))

    seen, module = [], scaling(2.0)
    library = toolchain.link(module, ["f"])
    owner = Owner()
    owner.library, address = library, library["f"]
    library.owners.append(owner)
    alive = weakref.ref(library)
    del library, owner
    gc.collect()
    assert seen == [True] and alive() is None and not is_executable(address)


def test_a_library_outlives_its_linker(monkeypatch):
    monkeypatch.setattr(toolchain, "_LIBRARIES_PER_LINKER", 1)
    libraries = [toolchain.link(scaling(float(n)), ["f"]) for n in range(3)]
    assert [UNARY(library["f"])(2.0) for library in libraries] == [0.0, 2.0, 4.0]


def test_threads_compile_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: run(scaling(float(n)), 1.0), range(8))) == list(range(8))


def test_a_child_forked_during_compilation_can_compile():
    script = """if True:
        import os, threading
        from test_toolchain import run, scaling
        run(scaling(0.5), 1.0)
        busy = threading.Thread(target=lambda: [run(scaling(n + 0.25), 1.0) for n in range(20)])
        busy.start()
        for n in range(4):
            if os.fork() == 0:
                os._exit(int(run(scaling(float(n)), 1.0)))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == n
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


def test_a_cached_image_is_linked_to_new_addresses(monkeypatch):
    def reading(value):
        return module_of(lambda code, x: code.load("double", code.object(value), 16))

    assert run(reading(1.5), 0.0) == 1.5
    monkeypatch.setattr(toolchain._Host, "optimise", None)
    assert run(reading(2.5), 0.0) == 2.5


def test_damaged_and_misplaced_entries_are_compiled_again(folder):
    run(scaling(2.0), 1.0)
    (first,) = folder.iterdir()
    intact = first.read_bytes()
    run(scaling(3.0), 1.0)
    (second,) = set(folder.iterdir()) - {first}
    for damaged in (b"", intact[:100], second.read_bytes()):
        first.write_bytes(damaged)
        assert run(scaling(2.0), 1.0) == 2.0
        assert first.read_bytes() == intact


def test_a_directory_that_others_can_write_is_not_used(folder):
    cache.write(cache.key("a"), b"image")
    folder.chmod(0o777)
    cache.write(cache.key("b"), b"image")
    assert cache.read(cache.key("a")) is None and len(list(folder.iterdir())) == 1


def test_the_cache_is_private_and_an_entry_that_others_can_write_is_not_used(folder):
    cache.write(name := cache.key("a"), b"image")
    (entry,) = folder.iterdir()
    assert [each.stat().st_mode & 0o777 for each in (folder, entry)] == [0o700, 0o600]
    assert cache.read(name) == b"image"
    entry.chmod(0o666)
    assert cache.read(name) is None


def test_processes_that_write_trim_and_die_at_once_leave_only_whole_entries(folder):
    script = """if True:
        import os, signal, resource
        from pijit.ge import cache
        cache.LIMIT_BYTES = 400_000
        for child in range(4):
            if os.fork() == 0:
                hits = 0
                for n in range(200):
                    name, image = cache.key(str(n % 12)), bytes([n % 12]) * 50_000
                    if (child, n) == (0, 100):  # It is killed half way through a write.
                        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                        resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
                    cache.write(name, image)
                    assert (found := cache.read(name)) in (None, image)
                    hits += found is not None
                os._exit(not hits)
        codes = sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(4))
        assert codes == [-signal.SIGXFSZ, 0, 0, 0], codes
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert 0 < cache.usage()[1] <= 400_000
    assert {entry.stat().st_size for entry in folder.glob("*.o")} == {50_032}


def test_an_unusable_directory_is_no_error(folder):
    folder.write_text("a file")
    assert run(scaling(2.0), 2.0) == 4.0


def test_the_cache_is_bounded_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 10_000)
    folder.mkdir(0o700)
    (folder / "mine.o").touch()
    for n in range(30):
        cache.write(cache.key(str(n)), bytes(1000))
    assert 0 < sum(entry.stat().st_size for entry in folder.iterdir()) <= 10_000
    assert (folder / "mine.o").exists()
