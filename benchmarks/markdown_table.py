"""Markdown output of the benchmarks' results."""

# Two cross-entropies that differ by more than this fraction indicate different solutions.
LOSS_TOLERANCE = 0.005


def print_header(title, *column_names):
    """Print the heading `title` and the header of a table."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_seconds(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def format_time_ratio(seconds, baseline_seconds, decimals=1):
    """Return `seconds`, followed in brackets by its ratio to `baseline_seconds`."""
    return f"{format_seconds(seconds)} ({seconds / baseline_seconds:.{decimals}f}×)"


def format_loss_pair(loss, peer_loss):
    """Return both cross-entropies, marked if they differ by more than `LOSS_TOLERANCE`."""
    difference = abs(loss / peer_loss - 1)
    mark = f" **({difference:.1%} apart)**" if difference > LOSS_TOLERANCE else ""
    return f"{loss:.4f} / {peer_loss:.4f}{mark}"


def format_same_choice(C, gamma, model):
    """Return whether the fitted `model` selected the hyperparameters `C` and `gamma`."""
    return "yes" if (C, gamma) == (model.C_, model.gamma_) else "**no**"
