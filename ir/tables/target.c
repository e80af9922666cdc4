#include "ir/tables/target.h"

const Target known_targets[TARGET_COUNT] = {
#define TARGET(sm, capabilities) {sm, capabilities},
#include "ir/tables/targets.def"
};

Target target_for(int architecture) {
  Target found = {0};
  for (int i = 0; i < TARGET_COUNT && known_targets[i].architecture <= architecture; i++)
    found = known_targets[i];
  return found;
}
