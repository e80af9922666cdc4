// The things that fp8c does. Each returns false after an error.
#pragma once

#include "frontend/cli/options.h"

bool command_compile(Context *context, const Options *options);
bool command_run(Context *context, const Options *options);
bool command_eval(Context *context, const Options *options);
bool command_bench(Context *context, const Options *options);
bool command_tune(Context *context, const Options *options);
bool command_quantize(Context *context, const Options *options);
bool command_compare(Context *context, const Options *options);
bool command_check_rules(Context *context, const Options *options);
bool command_doctor(Context *context, const Options *options);
bool command_describe(Context *context, const Options *options);
bool command_readings(Context *context, const Options *options);
