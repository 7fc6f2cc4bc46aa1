from lfsr_plugin.evaluation.published import load_published_scores


def test_only_sets_that_match_the_benchmark_get_published_scores():
    bicubic_psnrs = {
        "HCI_old": [32.0, 33.0],
        "Stanford_Gantry": [30, 30],  # The PSNR differs.
        "EPFL": [25.26],  # The scene count differs.
        "custom": [1],
    }
    published = load_published_scores(4, bicubic_psnrs)
    scores_by_method = {row.method: row.scores for row in published.rows}
    assert scores_by_method["DistgSSR"] == {"HCI_old": ("37.563", "0.9732")}
    assert len(published.left_out) == 3
    assert not load_published_scores(3, bicubic_psnrs).rows
    assert not load_published_scores(2, bicubic_psnrs).rows
