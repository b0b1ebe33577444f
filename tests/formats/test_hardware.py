import pytest

from placer.core.errors import InputError
from placer.core.hardware import Hardware
from placer.formats.hardware import read_hardware


@pytest.mark.parametrize(
    ("name", "topology", "tflops", "link_bandwidth"),
    [
        ("paper-2.5-75", "mesh:4x8", 2.5, 75),
        ("paper-5-50", "mesh:4x8", 5, 50),
        ("paper-10-25", "mesh:4x8", 10, 25),
        ("paper-torus", "torus:4x8", 5, 50),
        ("paper-fat-tree", "fat-tree:4", 5, 50),
    ],
)
def test_presets_are_the_papers_settings(name, topology, tflops, link_bandwidth):
    assert read_hardware(name) == Hardware(name=name, topology=topology, tflops=tflops, link_bandwidth=link_bandwidth)


def test_a_file_changes_only_the_fields_that_it_sets(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_text('# Ours\r\nLink-Bandwidth = 8\r\ntile = 32.0\r\nmeeting = "Leader"\r\n', "utf-8-sig")
    assert read_hardware(path) == Hardware(name="chip", link_bandwidth=8, tile=32, meeting="leader")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("link_bandwith = 8", "Did you mean link_bandwidth"),
        ("tflops = 1\nTFLOPS = 2", "set twice"),
        ("[chip]\ntflops = 1", "no tables"),
        ("# Nothing yet", "sets nothing"),
        ("tile = 1\ntopology = mesh:4x8", "line 2"),
        ('tflops = "5 TFLOPS"', "tflops is '5 TFLOPS'. Write a plain number"),
        ("link_bandwidth = 50GB", "line 1.*no units"),
        ("link_bandwidth = 5e10", "is 50,000,000,000, but must be between 0.000001 and 1,000,000"),
        ("gpus_per_server = 8\ntflops = 1", "also needs memory_bandwidth, link_bandwidth, network_bandwidth"),
        ("tflops = true", "tflops: expected `float`"),
        ("tflops = nan", "tflops is nan"),
        ('topology = "ring:8"', "unknown topology"),
    ],
)
def test_a_fault_is_never_ignored(tmp_path, text, cause):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(InputError, match=f"chip.toml: .*{cause}"):
        read_hardware(tmp_path / "chip.toml")
