import numpy as np
import pytest
import torch
import torch.nn.functional as F

from crossface.clustering.groups import GroupMeans, group_near_duplicates, sample_members
from crossface.clustering.points import View
from crossface.defaults import resolve_section
from crossface.labeling.annotations import Annotations
from crossface.labeling.cluster_stage import ClusterStage
from crossface.labeling.constraints import apply_known_subjects
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.identity_similarity import IdentityFrames, IdentitySimilarity, merge_split_identities
from crossface.labeling.labels import Labeler
from crossface.labeling.matching import match_mutual_best
from crossface.labeling.pseudo_labels import ClusteringConfig
from crossface.labeling.review import IdentityReview, compute_pose_separation, reduce_embeddings
from crossface.labeling.stages import merge_identities, separate_distinct_clips
from crossface.recognition.heads.feature_maps import MapLayout


def simulate_recordings(seed, frame_counts, clip_count=2, frame_noise=0.1):
    """Return embeddings, spectra, subjects and clips. Each subject has `clip_count` clips in each spectrum."""
    rng = np.random.default_rng(seed)
    clips = np.arange(len(frame_counts) * 2 * clip_count).repeat(np.repeat(frame_counts, 2 * clip_count))
    subjects, is_thermal = clips // (2 * clip_count), clips // clip_count % 2
    vectors = sum(
        scale * rng.normal(size=(keys.max() + 1, 400))[keys]
        for scale, keys in ((1, subjects), (1, is_thermal), (0.6, clips), (frame_noise, np.arange(len(clips))))
    )
    return F.normalize(torch.from_numpy(vectors).float()), np.where(is_thermal, "thermal", "visible"), subjects, clips


def build_labeler(spectra, clips=None, distinct_clips=(), **config):
    clips = np.full(len(spectra), -1) if clips is None else clips
    annotations = Annotations.from_spectra(spectra, clips=clips, distinct_clips=np.array(distinct_clips))
    stage = ClusterStage(resolve_section(ClusteringConfig, "clustering", config), match_mutual_best)
    return Labeler(annotations, [stage, merge_identities, separate_distinct_clips])


def compute_labels(labeler, embeddings):
    layout, spectra = MapLayout([(1, 1, 400)], level=False), labeler.annotations.spectra
    return labeler(EmbeddedImages(embeddings, layout, spectra, np.zeros(len(spectra)))).labels


def assert_same_partition(labels, expected):
    assert labels.min() >= 0 and len(set(zip(labels, expected, strict=True))) == len(set(labels)) == len(set(expected))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("has_clips", "config"), [(True, {}), (False, {}), (True, {"eps": 0.6, "min_samples": 4})])
def test_recordings_of_very_different_lengths_give_one_identity_a_subject(seed, has_clips, config):
    embeddings, spectra, subjects, clips = simulate_recordings(seed, np.geomspace(2, 150, 12).astype(int))
    labeler = build_labeler(spectra, clips if has_clips else None, **config)
    assert_same_partition(compute_labels(labeler, embeddings), subjects)


@pytest.mark.parametrize("seed", range(3))
def test_very_uneven_counts_of_distinct_frames_give_one_identity_a_subject(seed):
    embeddings, spectra, subjects, _ = simulate_recordings(seed, np.geomspace(2, 300, 14).astype(int), 1, 0.7)
    labeler = build_labeler(spectra)
    assert_same_partition(compute_labels(labeler, embeddings), subjects)
    assert len(set(labeler.groups)) < len(subjects) / 4


@pytest.mark.parametrize("seed", range(3))
def test_a_clips_frames_share_a_label_however_unlike_they_are(seed):
    embeddings, spectra, _, clips = simulate_recordings(seed, [5] * 10, frame_noise=4)
    labels = compute_labels(build_labeler(spectra, clips), View(embeddings))  # a View stands for embeddings on disk
    assert len(set(zip(clips, labels, strict=True))) == len(set(clips))


def test_clips_that_were_seen_at_once_separate_two_subjects_who_look_alike():
    embeddings, spectra, subjects, clips = simulate_recordings(0, [4] * 12)
    embeddings[subjects == 1] = F.normalize(embeddings[subjects == 0] + 0.5 * embeddings[subjects == 1])
    labeler = build_labeler(spectra, clips)
    assert len(set(compute_labels(labeler, embeddings)[subjects < 2])) == 1
    labeler = build_labeler(spectra, clips, [[0, 4], [8, 12]])
    labels = compute_labels(labeler, embeddings)
    assert labels[clips == 0][0] != labels[clips == 4][0] and len(set(labels)) == 12
    assert_same_partition(labels[subjects >= 2], subjects[subjects >= 2])


def test_distinct_images_are_not_grouped_and_groups_survive_a_checkpoint():
    embeddings, spectra, _, clips = simulate_recordings(0, [6] * 10, frame_noise=0.7)
    assert len(set(group_near_duplicates(embeddings, spectra, np.full(len(clips), -1)))) == len(clips)
    first, restored = build_labeler(spectra), build_labeler(spectra)
    compute_labels(first, simulate_recordings(0, [6] * 10)[0])
    restored.load_state_dict(first.state_dict())
    compute_labels(restored, embeddings)
    assert_same_partition(restored.groups, clips)


@pytest.mark.parametrize("seed", range(5))
def test_group_means_average_evenly_spaced_members(seed):
    rng = np.random.default_rng(seed)
    groups, points = rng.permutation(np.arange(-1, 6).repeat(rng.integers(1, 12, 7))), torch.rand(80, 3)
    members = sample_members(groups, 4)
    for group, (row, mean) in enumerate(zip(members, GroupMeans(points, members)[:], strict=True)):
        indices = np.flatnonzero(groups == group)
        expected = indices[np.arange(count := min(len(indices), 4)) * len(indices) // count]
        assert row[row >= 0].tolist() == expected.tolist()
        torch.testing.assert_close(mean, points[expected].mean(0))


def test_a_split_subject_is_merged_and_the_others_are_not():
    embeddings, spectra, subjects, clips = simulate_recordings(0, [4] * 30, clip_count=1, frame_noise=0.3)
    labels = np.where((subjects == 0) & (np.arange(len(subjects)) % 4 == 0), 30, subjects)
    similarity = IdentitySimilarity.from_frames(IdentityFrames.from_labels(embeddings, labels, spectra, clips))
    assert_same_partition(merge_split_identities(labels, similarity), subjects)


def test_the_review_ranks_split_and_merged_identities_first():
    embeddings, spectra, subjects, clips = simulate_recordings(0, [1] * 30, clip_count=6)
    assert IdentityReview.from_labels(embeddings, subjects, spectra, clips).doubt.max() < 0
    labels = np.where(subjects == 29, 28, np.where((subjects == 0) & (clips % 2 == 0), 29, subjects))
    review = IdentityReview.from_labels(reduce_embeddings(embeddings, spectra), labels, spectra, clips)
    assert np.flatnonzero(review.split_doubt > 0).tolist() == [0, 29] and review.nearest[0] == 29
    assert np.flatnonzero(review.merge_doubt > 0).tolist() == [28]


def test_pose_separation_tells_identities_of_one_view_from_those_of_all():
    subjects, views = np.divmod(np.arange(120) // 2, 3)
    yaws = 35 * (views - 1) + np.random.default_rng(0).normal(0, 3.5, 120)
    assert compute_pose_separation(yaws, subjects) < 0.1 and compute_pose_separation(yaws, 3 * subjects + views) > 0.9
    assert compute_pose_separation(yaws / 10, subjects) is compute_pose_separation(yaws * np.nan, subjects) is None


def test_known_subjects_join_split_identities_and_separate_merged_ones():
    labels = np.array([0, 0, 1, 1, 2, 2, 2, 3, 3, -1, -1, -1])
    subjects = np.array([0, -1, 0, -1, 1, 2, -1, -1, -1, 3, -1, -1])
    groups = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 10])
    assert apply_known_subjects(labels, subjects, groups).tolist() == [0, 0, 0, 0, 1, 2, -1, 4, 4, 3, 3, -1]
