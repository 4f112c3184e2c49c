import numpy as np
import pytest
import torch

from delayed_fusion import ModelError, Options, Recognizer, Vocabulary
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.search.ctc.search import BeamSearch
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, export
from delayed_fusion_export.nlm_training import Network
from tests.helpers import CLIPS, SMALL_ASR, run, with_language

VOCABULARY = Vocabulary(["<pad>", "|", "a", "b"], 0)


def test_the_search_adds_the_score_that_torch_gives():
    torch.manual_seed(0)
    network, labels = Network(4).requires_grad_(False), [2, 3, 1, 3, 2]
    log_probs = network(torch.tensor([[0, *labels[:-1]]]))[0].log_softmax(dim=-1)
    options = Options(fusion="none", nlm_weight=0.5, nlm_bonus=0.3, nbest=2)
    search = BeamSearch(VOCABULARY, *with_language(options), nlm=network.as_lstm())
    drive_one(search.advance(Frames.of(np.log(np.eye(4)[[2, 2, 0, 3, 1, 0, 1, 3, 2]] + 1e-9)), 0))
    drive_one(search.finish())
    (best,) = search.take_final().alternatives
    expected = 0.5 * log_probs[range(5), labels].sum().item() + 0.3 * 5
    assert best.score - best.acoustic == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("repository")
def test_a_trained_nlm_steers_a_served_search(tmp_path):
    (tmp_path / "domain.txt").write_text("He was not an ill-disposed young men!\n" * 600)
    done = run("train-nlm", tmp_path / "domain.txt", tmp_path / "nlm.npz", "--asr", SMALL_ASR)
    assert done.returncode == 0, done.stderr
    with pytest.raises(ModelError, match="another CTC model"):
        Lstm.load(tmp_path / "nlm.npz", VOCABULARY)
    repository = export(tmp_path / "export", Recipe(asr=SMALL_ASR, nlm=str(tmp_path / "nlm.npz")))
    options = Options(nlm_weight=3, margin=30, beam=4)
    with Server(repository) as server, Client(server.url) as client:
        assert client.transcribe(CLIPS[1], Options(nlm_weight=0)).text.endswith("young man")
        assert client.transcribe(CLIPS[1], options).text.endswith("young men")
    assert Recognizer(repository).transcribe(CLIPS[1], options).text.endswith("young men")


def test_scores_that_are_not_finite_are_an_error_and_not_a_crash():
    lstm = Network(4).as_lstm()
    lstm.head[:] = np.nan
    search = BeamSearch(
        VOCABULARY, *with_language(Options(fusion="none", nlm_weight=0.5)), nlm=lstm
    )
    with pytest.raises(ModelError, match="FloatingPointError"):
        drive_one(search.advance(Frames.of(np.log(np.eye(4)[[2, 3]] + 1e-9)), 0))
