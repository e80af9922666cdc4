"""fp8c in torchtitan. Its releases are extended in different ways, and this offers the installed one's."""

from importlib.util import find_spec

if not find_spec("torchtitan"):
    raise ImportError("fp8c.torchtitan needs torchtitan, which fp8c does not install")
if find_spec("torchtitan.config.job_config"):
    from fp8c.torchtitan.converter import JobConfig as JobConfig
elif find_spec("torchtitan.config.transform"):
    from fp8c.torchtitan.transform import Transform as Transform
else:
    raise ImportError("fp8c.torchtitan does not know this release of torchtitan; it takes 0.2.2 and 0.4")
