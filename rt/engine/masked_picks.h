// rt/engine/masked_picks.h: has a chained run pick again, among the tokens that the generation
// allows. No kernel waits for the mask: its run is queued only once it is there. Both functions do
// nothing without Generation.allowed_tokens.
#pragma once
#include "rt/engine/stepper.h"

// Straight after the chained run of `pass` for `span` has been queued. The mask takes shape while
// the backend works, and awaiting that run then awaits the new picks.
void masked_picks_queue(const Stepper *stepper, const DecodePass *pass, Span span);
// For the next row of a decode run that has been awaited. It waits, if the mask has changed.
MUST_USE bool masked_picks_renew(const Stepper *stepper, Span span, Error *err);
