import pytest
import torch
import torch.distributed as dist
from launching import run_ranks
from mixtures import CHOSEN, EXPERTS, block_of, mixture
from networks import WIDTH, assert_same
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import fp8c

CHECKS = {
    2: [
        "qwen3_moe-delayed-all_to_all",
        "qwen3_moe-tensorwise-all_reduce",
        "gpt_oss-rowwise-all_to_all",
        "qwen3_moe-delayed-backend",
    ],
    4: ["qwen3_moe-delayed-all_to_all", "qwen3_moe-delayed-fsdp", "mixtral-blockwise-all_to_all"],
}


@pytest.mark.long
@pytest.mark.parametrize("ranks", CHECKS)
def test_transformers_experts_on_their_own_ranks(ranks, tmp_path):
    for family in {check.split("-")[0] for check in CHECKS[ranks]}:
        mixture(family, dtype=torch.float32).save_pretrained(tmp_path / family)
    run_ranks("expert_ranks.py", ranks, "cpu", tmp_path, CHECKS[ranks])


@pytest.fixture
def first_of_two_ranks(monkeypatch):
    """Its collectives do nothing."""
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield
    dist.destroy_process_group()


def test_a_rank_converts_and_keeps_only_its_own_experts(first_of_two_ranks, loading_on_the_cpu):
    model = mixture("qwen3_moe", dtype=torch.float32)
    model.save_pretrained("model")
    config = DistributedConfig(tp_size=2, tp_plan={}, ep_size=2, ep_implementation="all_reduce")
    sharded = AutoModelForCausalLM.from_pretrained("model", distributed_config=config)
    own, every = (block_of(fp8c.convert(each, "delayed")).experts for each in (sharded, model))
    x, (share, ids) = torch.randn(9, WIDTH), torch.rand(9, EXPERTS).topk(CHOSEN)
    assert_same(own(x, ids, share), every(x, ids.masked_fill(ids >= EXPERTS // 2, -1), share))
    assert {len(history) for history in fp8c.state_dict(own).values()} == {EXPERTS // 2}
    assert fp8c.report(sharded).share == fp8c.report(model).share
