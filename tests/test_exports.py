"""The public names, which are imported on first use."""

import pickle
import subprocess
import sys

import cloudpickle

import subspan


def test_every_public_name_exists():
    assert {"stream", "kg", "InputError", "__version__"} <= set(dir(subspan))
    for name in subspan.__all__:
        assert getattr(subspan, name)


def test_stream_is_the_function_even_if_its_package_is_imported_first():
    program = (
        "import sys, subspan.stream.prefixes, subspan\n"
        "assert 'torch' not in sys.modules\n"
        "from subspan import stream\n"
        "assert callable(stream) and subspan.stream is stream\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_packages_can_be_sent_to_other_workers():
    for package in (subspan, subspan.kg):
        assert pickle.loads(cloudpickle.dumps(package)) is package
