// rt/serve/landmarks.h: finds where the turns of a ChatML prompt begin.
#pragma once
#include "fmt/tokenizer.h"
#include "rt/engine/engine.h"

Landmarks landmarks_find(const Tokenizer *tokenizer, Tokens prompt);
