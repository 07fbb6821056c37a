"""The programs of a release build are hardened, as their ELF files show."""

import re
import subprocess

import pytest

from tests.harness import ALCOVE, SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="only for a release build")
PROGRAMS = ["alcove", "alcove-gateway", "alcove-nfs", "envd"]


def read_elf(program: str, *options: str) -> str:
    return subprocess.check_output(["readelf", "--wide", *options, ALCOVE.with_name(program)], text=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_loads_anywhere_and_no_data_can_be_run_or_relocated_later(program):
    text = read_elf(program, "--segments", "--dynamic")
    assert re.search(r"\(FLAGS_1\).* NOW\b.* PIE\b", text)
    assert "GNU_RELRO" in text and "TEXTREL" not in text
    assert re.search(r"GNU_STACK .* RW  ", text) and " RWE " not in text


@pytest.mark.parametrize("program", PROGRAMS[:-1])
def test_it_checks_its_stack_and_its_buffers(program):
    imported = set(re.findall(r"UND (\w+)", read_elf(program, "--dyn-syms")))
    assert {"__stack_chk_fail", "__vsnprintf_chk"} <= imported


def test_envd_does_too_and_needs_no_loader():
    """It is stripped and holds the C library, whose own checks would pass for envd's. So this reads its objects."""
    assert not re.search("INTERP|NEEDED", read_elf("envd", "--segments", "--dynamic"))
    objects = (ALCOVE.parent / "CMakeFiles/envd-program.dir/envd").glob("**/*.o")
    imported = set(subprocess.check_output(["nm", "--undefined-only", *objects], text=True).split())
    assert {"__stack_chk_fail", "__snprintf_chk"} <= imported
