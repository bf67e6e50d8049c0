"""Embed labelled images or texts with a pre-trained model, and save the result for klrbench.

    pip install torch transformers pillow
    python embed.py texts.csv embeddings/ --model sentence-transformers/all-MiniLM-L6-v2
    python embed.py images/ embeddings/ --model facebook/dinov2-small

INPUT is a CSV file with the columns `text` and `label`, or a directory with one subdirectory of
images for each class. OUTPUT_DIRECTORY receives `features.npy` and `labels.npy`. With `--prompt`,
it also receives the zero-shot logits as `logits.csv`; for images that needs an image-text model
such as CLIP.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor, AutoTokenizer

# The factor from cosine similarities to logits that sentence-transformers trains with by default.
# An image-text model stores its own.
DEFAULT_LOGIT_SCALE = 20.0


def read_texts(path: Path) -> tuple[list[str], list[str]]:
    """Return the `text` and `label` columns of the CSV file `path`."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        if not {"text", "label"} <= set(columns := reader.fieldnames or []):
            raise SystemExit(f"{path} needs the columns text and label, but has {columns}")
        rows = list(reader)
    return [row["text"] for row in rows], [row["label"] for row in rows]


def list_images(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the image files in the subdirectories of `directory`, and their subdirectory names."""
    extensions = Image.registered_extensions()
    paths = sorted(path for path in directory.glob("*/*") if path.suffix.lower() in extensions)
    return paths, [path.parent.name for path in paths]


class Embedder:
    """A frozen text, image or image-text model from the Hugging Face hub or a local directory."""

    def __init__(self, model_name: str, device: str, batch_size: int) -> None:
        self.model = AutoModel.from_pretrained(model_name).to(device).eval()
        self.is_multimodal = hasattr(self.model, "get_text_features")
        self._model_name, self._device, self._batch_size = model_name, device, batch_size

    @property
    def accepts_images(self) -> bool:
        return self.is_multimodal or self.model.main_input_name == "pixel_values"

    @property
    def accepts_texts(self) -> bool:
        return self.is_multimodal or self.model.main_input_name == "input_ids"

    @torch.inference_mode()
    def embed_texts(self, texts: list[str]) -> torch.Tensor:
        """Return an image-text model's text features, or else the mean of the token states."""
        tokenizer, batches = AutoTokenizer.from_pretrained(self._model_name), []
        # Batches of texts of similar length need little padding.
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        for indices in order.split(self._batch_size):
            inputs = tokenizer(
                [texts[index] for index in indices],
                padding=True,
                truncation=True,
                return_tensors="pt",
            ).to(self._device)
            if self.is_multimodal:
                features = self.model.get_text_features(**inputs).pooler_output
            else:
                mask = inputs["attention_mask"][:, :, None]
                features = (self.model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
            batches.append(features.float().cpu())
        return torch.cat(batches)[order.argsort()]

    @torch.inference_mode()
    def embed_images(self, paths: list[Path]) -> torch.Tensor:
        """Return an image-text model's image features, or else the model's pooled output."""
        processor, batches = AutoProcessor.from_pretrained(self._model_name), []
        forward = self.model.get_image_features if self.is_multimodal else self.model
        for start in range(0, len(paths), self._batch_size):
            images = [Image.open(path).convert("RGB") for path in paths[start:][: self._batch_size]]
            inputs = processor(images=images, return_tensors="pt").to(self._device)
            batches.append(forward(**inputs).pooler_output.flatten(1).float().cpu())
        return torch.cat(batches)

    def compute_logits(self, features: torch.Tensor, prompts: list[str]) -> torch.Tensor:
        """Return the scaled cosine similarity of each row of `features` to each of `prompts`."""
        scale = self.model.logit_scale.exp().item() if self.is_multimodal else DEFAULT_LOGIT_SCALE
        normalize = torch.nn.functional.normalize
        return scale * normalize(features) @ normalize(self.embed_texts(prompts)).T


def write_logits(path: Path, logits: torch.Tensor, classes: list[str], labels: list[str]) -> None:
    """Write a CSV file with one column named after each of `classes`, and the column `label`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"logit_{name}" for name in classes), "label"])
        for row, label in zip(logits.tolist(), labels, strict=True):
            writer.writerow([*(f"{value:.5f}" for value in row), label])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", type=Path, metavar="INPUT")
    parser.add_argument("output_directory", type=Path, metavar="OUTPUT_DIRECTORY")
    parser.add_argument("--model", required=True, help="Hub name or local directory of the model.")
    parser.add_argument("--prompt", help="Zero-shot prompt, with {} for the class name.")
    parser.add_argument("--device", default="cpu", help="PyTorch device (default: cpu).")
    parser.add_argument("--batch-size", type=int, default=64, help="Rows per batch (default: 64).")
    arguments = parser.parse_args()
    if not arguments.input.exists():
        parser.error(f"INPUT {arguments.input} does not exist")
    if arguments.prompt is not None and "{}" not in arguments.prompt:
        parser.error(f"--prompt must contain {{}} for the class name, got {arguments.prompt!r}")
    if arguments.batch_size < 1:
        parser.error(f"--batch-size must be at least 1, got {arguments.batch_size}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    has_images = arguments.input.is_dir()
    inputs, labels = list_images(arguments.input) if has_images else read_texts(arguments.input)
    if not inputs:
        raise SystemExit(f"{arguments.input} has no rows, or no subdirectories with images")
    embedder = Embedder(arguments.model, arguments.device, arguments.batch_size)
    if has_images and not embedder.accepts_images:
        raise SystemExit(f"INPUT is a directory of images, but {arguments.model} is a text model")
    if (arguments.prompt or not has_images) and not embedder.accepts_texts:
        raise SystemExit(f"texts and --prompt need a text encoder, which {arguments.model} lacks")
    features = embedder.embed_images(inputs) if has_images else embedder.embed_texts(inputs)

    directory = arguments.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    np.save(directory / "features.npy", features.numpy())
    np.save(directory / "labels.npy", np.array(labels))
    print(f"Wrote {len(labels)} rows of {features.shape[1]} features to {directory}.")
    if arguments.prompt:
        classes = sorted(set(labels))
        prompts = [arguments.prompt.replace("{}", name.replace("_", " ")) for name in classes]
        logits = embedder.compute_logits(features, prompts)
        write_logits(directory / "logits.csv", logits, classes, labels)


if __name__ == "__main__":
    main()
