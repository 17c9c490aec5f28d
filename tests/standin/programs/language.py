"""transformers."""

import numpy as np
import torch
from common import IS_PYTORCH, filled, generator, keep, randn

# isort: split
import transformers as hf

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
T5_SIZES = {"d_model": 32, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0}
tokens = torch.tensor(generator.integers(3, 50, (2, 7)))
mask = torch.tensor([[1] * 7, [0] * 2 + [1] * 5])

CONFIGS = {
    "llama": (hf.AutoModelForCausalLM, SIZES | {"tie_word_embeddings": True}),
    "mixtral": (hf.AutoModelForCausalLM, SIZES | {"num_key_value_heads": 2}),
    "nemotron": (hf.AutoModelForCausalLM, SIZES | {"num_key_value_heads": 2}),
    "t5": (hf.AutoModelForSeq2SeqLM, T5_SIZES),
    "longt5": (hf.AutoModelForSeq2SeqLM, T5_SIZES | {"local_radius": 2}),
}
for name, (auto, options) in CONFIGS.items():
    config = hf.AutoConfig.for_model(name, vocab_size=50, pad_token_id=0, **options)
    model = filled(auto.from_config(config)).eval()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(tokens, attention_mask=mask, labels=tokens).loss.backward()
        optimizer.step()
    model.save_pretrained(f"{name}-{IS_PYTORCH}")
    for writer in {True, IS_PYTORCH}:  # we load both our own and PyTorch's
        model = auto.from_pretrained(f"{name}-{writer}")
        keep(
            f"{name} logits",
            model(tokens, attention_mask=mask, labels=tokens).logits * mask[..., None],
        )
    keep(f"{name} text", model.generate(tokens, attention_mask=mask, max_new_tokens=4, num_beams=2))
    keep(
        f"{name} sample",
        tuple(
            model.generate(
                tokens, do_sample=True, top_p=0.9, min_new_tokens=3, max_new_tokens=3
            ).shape
        ),
    )

# Its convolution has weight_norm, whose keys have been renamed.
speech = {
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embedding_groups": 2,
}
model = filled(hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SIZES, **speech)))
if IS_PYTORCH:
    model.save_pretrained("wav2vec2")
sound = np.sin(np.arange(4000) ** 1.5 / 99).astype(np.float32)
keep(
    "wav2vec2",
    hf.AutoModel.from_pretrained("wav2vec2")(torch.tensor(sound)[None]).last_hidden_state,
)
keep(
    "mel",
    hf.WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="pt").input_features,
)

vit = filled(hf.ViTModel(hf.ViTConfig(**SIZES, image_size=32))).eval()
keep("vit", vit(randn(1, 3, 48, 48), interpolate_pos_encoding=True).last_hidden_state)

embed = hf.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
keep("pretrained", np.array(embed("Gradients flow backwards.")))
