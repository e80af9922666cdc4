// Some models add hundreds to every logit. The softmax takes that off again, but by then bf16 has rounded away the
// differences between the logits. Such a model loses far more to bf16 than to FP8, and FP8 gets the blame.
#pragma once

#include "frontend/quantize/choice.h"

// Warns if the final norm's bias alone, through the head, gives the logits a large mean.
bool logit_offset_check(Context *context, const Choices *choices);
