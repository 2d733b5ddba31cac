"""What the binary does on a card that is odd, short of something, or given a wrong kernel.

scripts/emulate-cuda python3 tests/emulator/scenarios.py
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "tests/fixtures/models/bonsai2"
RECITAL = json.loads((MODEL / "case.json").read_text())["recites"]
REPLY = ["run", MODEL / "ptq1_0.gguf", "--raw", "--prompt", RECITAL["prompt"], "--json", "--max-tokens"]
PLAN = ["plan", MODEL / "ptq1_0.gguf", "--backend", "cuda", "--json", "--tokens"]


class Scenario(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, *arguments, **variables):
        """Runs the binary with a cache of its own. A variable that is None is unset."""
        variables = {**os.environ, "TOKMILL_CACHE": self.folder / "cache", "TOKMILL_STRICT": 1, **variables}
        environment = {name: str(value) for name, value in variables.items() if value is not None}
        environment.pop("EMULATOR_RECORD", None)
        command = [ROOT / "target/debug/tokmill", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        self.assertIn(done.returncode, (0, 1), done.stderr)
        return done

    def recite(self, tokens=6, **variables):
        """The back end that `auto` took for a right answer, and the warnings."""
        done = self.call(*REPLY, str(tokens), **variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        reply = json.loads(done.stdout)
        self.assertEqual(reply["generated_tokens"], tokens)
        self.assertTrue(RECITAL["text"].startswith(reply["text"]), reply)
        return reply["backend"], done.stderr

    def calls(self, tokens, **variables):
        """How often a reply calls each function of the driver."""
        trace = self.folder / "trace"
        self.assertEqual(self.recite(tokens, EMULATOR_TRACE=trace, **variables), ("cuda", ""))
        counts = Counter(trace.read_text().split())
        trace.unlink()
        return counts

    def device(self, **variables):
        return self.call("devices", **variables).stdout.splitlines()[0]


class Running(Scenario):
    def test_a_decode_step_is_one_graph_and_allocates_nothing(self):
        self.recite()
        more = self.calls(16) - self.calls(6)
        step = ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch", "cuMemcpyDtoHAsync_v2", "cuEventRecord", "cuEventSynchronize"]
        self.assertEqual(more, dict.fromkeys(step, 10))

    def test_kernels_and_verdicts_are_cached_for_one_card_and_compiler(self):
        first, second = self.calls(2), self.calls(2)
        # One tries the compiler out.
        self.assertGreater(first["nvrtcCompileProgram"], 1)
        self.assertEqual(second["nvrtcCompileProgram"], 1)
        # Only the self-check makes more streams than a session.
        self.assertGreater(first["cuStreamCreate"], second["cuStreamCreate"])
        for other in ({"EMULATOR_CAPABILITY": 75}, {"EMULATOR_DRIVER": 13000, "EMULATOR_NVRTC_MAJOR": 13}):
            self.assertEqual(self.calls(2, **other), first)

    def test_a_damaged_or_unwritable_cache_costs_only_time(self):
        first = self.calls(2)
        for entry in (self.folder / "cache/kernels-v1").iterdir():
            entry.write_bytes(entry.read_bytes()[:-1])
        self.assertEqual(self.calls(2), first)
        self.assertEqual(self.calls(2, TOKMILL_CACHE=__file__), first)


class Lacking(Scenario):
    def test_auto_moves_on_and_devices_says_why(self):
        cases = [
            ({"EMULATOR_CARDS": 0}, "did not start"),
            ({"EMULATOR_DRIVER": 11080}, "supports CUDA 11.8"),
            ({"EMULATOR_CAPABILITY": 61}, "compute capability 6.1"),
            ({"EMULATOR_CAPABILITY": 990}, "too old for this card"),
            ({"EMULATOR_NVRTC_MAJOR": 13}, "the driver supports only CUDA 12.4"),
            ({"TOKMILL_NVRTC": "nothing.so"}, "nothing.so cannot be loaded"),
            ({"TOKMILL_NVRTC": "libm.so.6"}, "has no nvrtcVersion"),
            ({"EMULATOR_REPLACE": "*out = 0", "EMULATOR_WITH": "?"}, "does not work"),
        ]
        for variables, reason in cases:
            with self.subTest(variables):
                self.assertRegex(self.device(**variables), f"unavailable: .*{reason}")
                self.assertNotEqual(self.recite(**variables)[0], "cuda")
                self.assertIn(reason, self.call(*PLAN, "1", **variables).stderr)

    def test_a_missing_compiler_is_mentioned_once_and_found_where_the_command_puts_it(self):
        libraries = Path(os.environ["TOKMILL_NVRTC"]).parent
        (self.folder / "libcuda.so").symlink_to(libraries / "libcuda.so")
        # No real NVRTC that the machine may have knows such a card.
        bare = {"TOKMILL_NVRTC": None, "LD_LIBRARY_PATH": self.folder, "EMULATOR_CAPABILITY": 500}
        command = f'pip install --upgrade --target "{self.folder}/cache/nvrtc" "nvidia-cuda-nvrtc-cu12"'
        self.assertTrue(self.device(**bare).endswith(command), self.device(**bare))
        self.assertEqual([self.recite(**bare)[1].count(command) for _ in range(2)], [1, 0])

        places = {
            "cache/nvrtc/nvidia/cuda_nvrtc/lib": {},
            "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib": {"VIRTUAL_ENV": self.folder / "venv"},
            "home/.local/lib/python3.10/site-packages/nvidia/cu13/lib": {"HOME": self.folder / "home"},
            "toolkit/lib64": {"CUDA_HOME": self.folder / "toolkit"},
        }
        for place, variables in places.items():
            (self.folder / place).mkdir(parents=True)
            copy = shutil.copy(libraries / "libnvrtc.so.12", self.folder / place)
            self.assertIn("NVRTC 12.9)", self.device(**bare, **variables), place)
            os.remove(copy)

    def test_auto_splits_or_moves_on_wherever_memory_runs_out(self):
        self.recite()
        refusals = []
        layers_on_cpu = []
        for size in (1 << shift for shift in range(12, 28)):
            backend, warning = self.recite(2, EMULATOR_MEMORY=size)
            self.assertEqual("out of memory" in warning, backend != "cuda", warning)
            layers_on_cpu += map(int, re.findall(r"with (\d) of 4 layers on the CPU", warning))
            if warning:
                named = self.call(*REPLY, "2", "--backend", "cuda", EMULATOR_MEMORY=size)
                self.assertEqual(named.returncode, 1, named.stderr)
                refusals.append(named.stderr)
        self.assertEqual(layers_on_cpu, sorted(layers_on_cpu, reverse=True))
        self.assertGreater(len(set(layers_on_cpu)), 1)
        for stage in (
            "cannot place .* of weights",
            "cannot hold a context.* weights need",
            r"\d+ bytes are needed, and \d+ are free",
        ):
            self.assertRegex("".join(refusals), stage)
        self.assertEqual((backend, warning), ("cuda", ""))


class Planted(Scenario):
    def assert_caught(self, kernel, old, new, reason):
        """Strictly it is an error. Otherwise the answer is right, and later runs remember without checking."""
        plant = {"EMULATOR_REPLACE": old, "EMULATOR_WITH": new}
        failure = f"the .*{kernel}.* kernel .hand-written.* failed its self-check: .*{reason}"
        self.assertRegex(self.call(*REPLY, "6", **plant).stderr, f"^error: {failure}")
        for variables in (plant, {}):
            backend, warnings = self.recite(TOKMILL_STRICT=None, **variables)
            self.assertEqual(backend, "cuda")
            self.assertRegex(warnings, f"^warning: {failure}")

    def variants(self, **variables):
        """Those that the ternary mat-vec with SwiGLU takes."""
        dispatches = json.loads(self.call(*PLAN, "1", TOKMILL_STRICT=None, **variables).stdout)["dispatches"]
        return {dispatch["variant"] for dispatch in dispatches if dispatch["kernel"] == "matvec_swiglu"}

    def test_a_wrong_mat_vec_gives_way_to_the_next_variant_unless_the_check_is_off(self):
        self.assert_caught("mat-vec", "- ZERO * input_sum", "+ ZERO * input_sum", "where the formula gives")
        self.assertEqual(self.variants(), {"hand-written float, small"})
        self.assertEqual(self.variants(TOKMILL_SELF_CHECK=0), {"hand-written int8, small"})

    def test_tune_checks_again_and_times_every_variant(self):
        planted = self.call(*PLAN, "1", EMULATOR_REPLACE="- ZERO * input_sum", EMULATOR_WITH="+ ZERO * input_sum")
        self.assertIn("failed its self-check", planted.stderr)
        command = ["tune", MODEL / "ptq1_0.gguf", "--backend", "cuda", "--context", "32", "--json"]
        tuned = json.loads(self.call(*command).stdout)
        ternary = [timing for timing in tuned["timings"] if timing["kernel"] == "PTQ1_0 mat-vec"]
        self.assertEqual([timing["chosen"] for timing in ternary], [True, False, False, False])
        self.assertTrue(all(timing["seconds"] > 0 and timing["bytes"] > 0 for timing in tuned["timings"]))
        self.assertGreater(tuned["copy_bytes_per_second"], 0)
        self.assertEqual(self.variants(), {"hand-written int8, small"})

    def test_bits_that_depend_on_the_columns(self):
        self.assert_caught("mat-vec", "from_bits(unit[0])", "from_bits(unit[0]) * (1 + (COLUMNS == 3) * 1e-6f)", "bits")

    def test_a_gemm_with_its_fragments_mixed_up(self):
        self.assert_caught("GEMM", '"r"(a[1]), "r"(a[2])', '"r"(a[2]), "r"(a[1])', "where the formula gives")

    def test_a_gemm_that_does_not_wait_for_its_copies(self):
        old = "member);\n        wait_for_copies();\n        sync_group();\n        if (round"
        new = "member);\n        sync_group();\n        wait_for_copies();\n        if (round"
        self.assert_caught("GEMM", old, new, "where the formula gives")

    def test_a_kernel_that_does_not_compile(self):
        self.assert_caught("attention", "Query own[2];", "Query own[nothing];", "does not compile.*nothing")

    def test_a_missing_barrier(self):
        self.assert_caught(
            "mat-vec", "sync_group();\n\n    const uint team", "const uint team", "where the formula gives"
        )

    def test_after_a_fault_auto_moves_on_and_the_next_run_takes_the_twin(self):
        cases = [
            ("{sinks[query.head],", "{sinks[query.head + 32],", "outside any buffer in attention"),
            ("loaded.starts[side] =", "loaded.starts[side + member] =", "out of bounds.* in attention"),
            ("Query own[2];", "if (member == 3) sync_group(); Query own[2];", "different barriers in attention"),
        ]
        for index, (old, new, reason) in enumerate(cases):
            with self.subTest(new):
                own = {"TOKMILL_CACHE": self.folder / str(index), "TOKMILL_STRICT": None}
                backend, warnings = self.recite(EMULATOR_REPLACE=old, EMULATOR_WITH=new, **own)
                self.assertNotEqual(backend, "cuda")
                self.assertRegex(warnings, f"not using cuda: .*{reason}")
                self.assertEqual(self.recite(**own)[0], "cuda")


if __name__ == "__main__":
    unittest.main()
