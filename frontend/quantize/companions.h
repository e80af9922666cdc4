// The files that go with a model's weights: its tokenizer, its licence, and a sentence-transformers model's modules.
#pragma once

#include "frontend/files/checkpoint.h"

// Copies them into `folder`. A note names what is left out: other weight files, and other subfolders.
bool companions_copy(Context *context, const Checkpoint *source, const char *folder, Names *notes);
