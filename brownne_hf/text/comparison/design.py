"""From a comparison's options, and what the model can take, to a study's design."""

from dataclasses import replace

from brownne_hf.errors import UserError
from brownne_hf.plugin import count_layers
from brownne_hf.study.arms import SHORTER, Candidate, control_arm, parse_layer_sets
from brownne_hf.study.design import Design
from brownne_hf.text.comparison.options import CompareOptions
from brownne_hf.text.comparison.trials import Trials
from brownne_hf.text.plan import paper_layers


def asked_design(options: CompareOptions) -> Design:
    """As far as the options alone say, so that bad ones are refused before anything is loaded."""
    dropout = control_arm("dropout", options.search_dropouts, "search_dropouts")
    return Design(
        (options.layers,) if options.layers else parse_layer_sets(options.search_layers or ("all",)),
        options.search_alphas if options.alpha is None else (options.alpha,),
        options.search_n if options.brownian_n is None else (options.brownian_n,),
        (options.base or "keep",),
        (dropout, control_arm(SHORTER, options.search_shares, "search_shares")),
        options.screening_share,
        options.seeds,
        options.seed,
        options.same_train_rows,
    )


def suit_to_model(design: Design, options: CompareOptions, trials: Trials) -> Design:
    layers = design.layers if options.layers or options.search_layers else _usual_layers(trials)
    for chosen in layers:  # Refuses layers that the model lacks, before any trial.
        trials.patch(Candidate(chosen, base=design.bases[0]))
    if options.base is None and _swaps(trials, Candidate(layers[0], base="relu")):
        design = replace(design, bases=("keep", "relu"))

    def differs(candidate: Candidate) -> bool:
        return candidate.control != "dropout" or bool(
            trials.dropout and trials.dropout.changes(candidate.value)
        )

    controls = tuple(
        replace(arm, candidates=tuple(filter(differs, arm.candidates))) for arm in design.controls
    )
    return replace(design, layers=layers, controls=controls)


def _usual_layers(trials: Trials) -> tuple[tuple[str, ...], ...]:
    """An early layer, the paper's, and all; but layers that share their weights go only all together."""
    trials.patch(Candidate(("all",)))
    depth = count_layers(trials.network.bare, trials.job.plan.stack)
    usual = dict.fromkeys([(str(depth // 6),), paper_layers(depth), ("all",)])
    return tuple(chosen for chosen in usual if _swaps(trials, Candidate(chosen)) is not None)


def _swaps(trials: Trials, candidate: Candidate) -> bool | None:
    """None if the model cannot take the patch."""
    try:
        return trials.patch(candidate)
    except UserError:
        return None
