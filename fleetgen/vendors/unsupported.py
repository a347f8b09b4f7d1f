"""Makers of accelerators that fleetgen cannot monitor, and how to recognise their models and their nodes.

The resources and labels are those of each maker's device plugin and node labeller, or of HAMi's chart.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from fleetgen.dataclass import dataclass


@dataclass(frozen=True)
class UnsupportedMaker:
    title: str  # the maker and its product, as in "Google TPU accelerators"
    model_pattern: str  # a regex for whole words of a model's name, in lower case and with `-` between the words
    resources: tuple[str, ...]  # how the names of its resources start
    labels: tuple[str, ...] = ()  # the node labels that only nodes with its accelerators have

    @property
    def resource_pattern(self) -> str:
        """A regex for its resources, as kube-state-metrics writes them."""
        return "|".join(f"{re.sub('[^A-Za-z0-9]', '_', start)}.*" for start in self.resources)


UNSUPPORTED_MAKERS = (
    UnsupportedMaker(
        "Intel Gaudi", r"gaudi\d*|habana|hl-?[23]\d\d[a-z]?", ("habana.ai/gaudi",), ("habana.ai/product.name",)
    ),
    UnsupportedMaker(
        "Intel",
        r"intel|max-?1\d{3}c?|flex-?1\d\dv?|arc-(pro-)?[ab]\d+|ponte-vecchio",
        ("gpu.intel.com/i915", "gpu.intel.com/xe"),
        ("gpu.intel.com/product",),
    ),
    UnsupportedMaker(
        "Google TPU",
        r"tpu(v?\d+[a-z]*)?|trillium|ironwood|^v(4|5e|5p|5litepod|6e)|ct\d[a-z]+-(hightpu|standard)",
        ("google.com/tpu",),
        ("cloud.google.com/gke-tpu-accelerator",),
    ),
    UnsupportedMaker("AWS Neuron", r"trainium\d*|inferentia\d*|neuron|(trn|inf)\dn?", ("aws.amazon.com/neuron",)),
    UnsupportedMaker("Huawei Ascend", r"huawei|ascend(\d+[a-z]*\d*)?|910[abc]\d?|310p\d?", ("huawei.com/Ascend",)),
    UnsupportedMaker("Cambricon", r"cambricon|mlu\d*", ("cambricon.com/mlu", "cambricon.com/vmlu")),
    UnsupportedMaker("Hygon", r"hygon|dcu", ("hygon.com/dcu", "hygon.com/hcu")),
    UnsupportedMaker("Moore Threads", r"moore-?threads|mthreads|mtt", ("mthreads.com/",)),
    UnsupportedMaker("MetaX", r"metax", ("metax-tech.com/",)),
    UnsupportedMaker("Iluvatar", r"iluvatar|(bi|mr)-v\d+", ("iluvatar.ai/",)),
    UnsupportedMaker("Kunlunxin", r"kunlun(xin)?", ("kunlunxin.com/",)),
    UnsupportedMaker("Biren", r"biren(tech)?", ("birentech.com/",)),
    UnsupportedMaker("Enflame", r"enflame", ("enflame.com/",)),
    UnsupportedMaker("Vastai", r"vastai(tech)?", ("vastaitech.com/",)),
    # These are recognised by name alone.
    UnsupportedMaker("Graphcore", r"graphcore", ()),
    UnsupportedMaker("Tenstorrent", r"tenstorrent", ()),
    UnsupportedMaker("Qualcomm", r"qualcomm", ()),
    UnsupportedMaker("Cerebras", r"cerebras", ()),
    UnsupportedMaker("Groq", r"groq", ()),
)


def maker_of_model(name: str) -> UnsupportedMaker | None:
    """The unsupported maker that a model's name shows, in any spelling."""
    words = "-".join(re.findall("[a-z0-9]+", name.lower()))
    return next((one for one in UNSUPPORTED_MAKERS if re.search(rf"\b({one.model_pattern})\b", words)), None)


def maker_of_node(labels: Iterable[str] = (), resources: Iterable[str] = ()) -> UnsupportedMaker | None:
    """The unsupported maker that the names of a node's labels or resources show."""
    labels, resources = set(labels), list(resources)
    for maker in UNSUPPORTED_MAKERS:
        if labels.intersection(maker.labels) or any(resource.startswith(maker.resources) for resource in resources):
            return maker
    return None
