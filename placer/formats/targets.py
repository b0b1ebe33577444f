"""What `placer export` can write. Free of heavy imports, so that `--help` can list the targets quickly."""

from ..core.members import member_names

# The only target that loads shards. Each of the others loads whole experts, and is a module in `runtimes`.
HD_MOE = "hd-moe"
TARGETS = (*member_names(f"{__package__}.runtimes"), HD_MOE)
