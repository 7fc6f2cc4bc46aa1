from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin.data.loader import ResumableBatchSampler


@given(
    dataset_size=st.integers(1, 9),
    batch_size=st.integers(1, 4),
    world_size=st.integers(1, 3),
    resume_step=st.integers(0, 5),
    repeat_count=st.sampled_from([1, 4]),
)
def test_sampler_resumes_exactly_and_ranks_are_disjoint(
    dataset_size, batch_size, world_size, resume_step, repeat_count
):
    def list_batches(rank, start_step):
        sampler = ResumableBatchSampler(
            dataset_size,
            seed=7,
            batch_size=batch_size,
            step_count=9 - start_step,
            start_sample=start_step * batch_size * world_size,
            rank=rank,
            world_size=world_size,
            repeat_count=repeat_count,
            cache_size=3,
        )
        return list(sampler)

    keys_by_rank = []
    for rank in range(world_size):
        batches = list_batches(rank, 0)
        assert list_batches(rank, resume_step) == batches[resume_step:]
        keys_by_rank.append([key for batch in batches for key in batch])

    seeds_by_rank = [{key.seed for key in keys} for keys in keys_by_rank]
    assert len(set.union(*seeds_by_rank)) == sum(map(len, seeds_by_rank))
    if repeat_count == 1:
        first_epoch = sorted((key.seed, key.item) for keys in keys_by_rank for key in keys)
        assert sorted(item for _, item in first_epoch[:dataset_size]) == list(range(dataset_size))
