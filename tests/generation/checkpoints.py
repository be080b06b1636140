"""Tiny seeded checkpoints of several families, saved as a user's would be."""

from pathlib import Path

import tokenizers
import torch
import transformers as tf
from tokenizers import decoders, models, pre_tokenizers

CONTROLS = ["<pad>", "<end>", "<turn>", "<start>", "<image>", "<fake_token_around_image>", "<global-img>"]
CONTROLS += ["<|en|>", "<|de|>", "<|fr|>", "<|transcribe|>", "<|notimestamps|>", "<end_of_utterance>", "<video>"]
PAD, END, TURN, START, IMAGE = range(5)
VOCABULARY = len(CONTROLS) + 256

TEMPLATE = """
{%- for message in messages %}<turn>{{ message.role[0] }}:{% generation %}{{ message.content }}{% endgeneration %}<end>
{%- endfor %}{% if add_generation_prompt %}<turn>a:{% endif %}"""
IMAGE_TEMPLATE = """
{%- for message in messages %}<turn>{% for part in message.content %}
{{- '<image>' if part.type == 'image' else part.text }}{% endfor %}<end>{% endfor %}<turn>"""

# With weights this large, the next token depends on all earlier ones and on their positions.
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
DECODER = TOKENS | {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.3,
}
WINDOWED = DECODER | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
WINDOWED |= {"query_pre_attn_scalar": 16, "tie_word_embeddings": False}
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 16, "patch_size": 4}


def byte_tokenizer(template=None):
    """Each byte is a token, so a seeded model's answers are full of broken characters."""
    words = [*CONTROLS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(models.BPE({word: token for token, word in enumerate(words)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(CONTROLS)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<end>", chat_template=template
    )


def llama():
    model = tf.LlamaForCausalLM(tf.LlamaConfig(**DECODER, tie_word_embeddings=True))
    # Many stop tokens make the rows of a batch end at different steps.
    model.generation_config.eos_token_id = [END, *range(20, 30)]
    return model.bfloat16(), byte_tokenizer(TEMPLATE)


def qwen3():
    model = tf.Qwen3ForCausalLM(tf.Qwen3Config(**DECODER))
    model.generation_config.update(
        repetition_penalty=1.5, min_new_tokens=4, eos_token_id=list(range(20, 60)), bad_words_ids=[[100], [200]]
    )
    return model, None


def gemma2():
    return tf.Gemma2ForCausalLM(tf.Gemma2Config(**WINDOWED, attn_logit_softcapping=2.0)), None


def gemma3():
    return tf.Gemma3ForCausalLM(tf.Gemma3TextConfig(**WINDOWED)), None


def gpt2():
    config = tf.GPT2Config(**TOKENS, n_embd=32, n_layer=2, n_head=2, n_positions=48, initializer_range=0.3)
    return tf.GPT2LMHeadModel(config), None


def t5():
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    model = tf.T5ForConditionalGeneration(tf.T5Config(**TOKENS, **sizes, decoder_start_token_id=PAD))
    return model, byte_tokenizer()


def whisper():
    each = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in each.items()}
    config = tf.WhisperConfig(
        **TOKENS,
        **sizes,
        d_model=32,
        num_mel_bins=16,
        max_source_positions=50,
        max_target_positions=32,
        decoder_start_token_id=START,
        init_std=0.3,
        begin_suppress_tokens=None,
    )
    model = tf.WhisperForConditionalGeneration(config)
    model.generation_config = tf.GenerationConfig(
        decoder_start_token_id=START,
        eos_token_id=END,
        pad_token_id=PAD,
        lang_to_id={name: CONTROLS.index(name) for name in ("<|en|>", "<|de|>", "<|fr|>")},
        task_to_id={"transcribe": CONTROLS.index("<|transcribe|>")},
        forced_decoder_ids=[[1, None], [2, CONTROLS.index("<|transcribe|>")]],
        no_timestamps_token_id=VOCABULARY - 1,  # Whisper takes every later token for a time.
        is_multilingual=True,
        suppress_tokens=list(range(20, 120)),
        begin_suppress_tokens=list(range(120, 250)),
    )
    return model, tf.WhisperProcessor(tf.WhisperFeatureExtractor(feature_size=16, chunk_length=1), byte_tokenizer())


def gemma3_with_images():
    config = tf.Gemma3Config(text_config=WINDOWED, vision_config=VISION, mm_tokens_per_image=4, image_token_index=IMAGE)
    model = tf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)  # It starts as zeros.
    return model, tf.Gemma3ImageProcessor(size={"height": 16, "width": 16})


def smolvlm():
    config = tf.SmolVLMConfig(
        text_config=tf.LlamaConfig(**DECODER | {"num_hidden_layers": 1}).to_dict(),
        vision_config=VISION,
        image_token_id=IMAGE,
        pad_token_id=PAD,
        scale_factor=2,
    )
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    processor = tf.SmolVLMProcessor(
        tf.SmolVLMImageProcessor(**sizes),
        byte_tokenizer(),
        tf.SmolVLMVideoProcessor(**sizes),
        image_seq_len=4,
        chat_template=IMAGE_TEMPLATE,
    )
    return tf.SmolVLMForConditionalGeneration(config), processor


def save(family, folder: Path):
    """Returns the model in fp32 and its tokenizer or processor, as transformers loads them."""
    torch.manual_seed(0)
    model, processor = family()
    model.save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
        processor = type(processor).from_pretrained(folder)
    return type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval(), processor
