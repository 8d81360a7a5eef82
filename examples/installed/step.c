// One step of SGD, from a solver prototxt.
#include <numagrad.h>
#include <stdio.h>

int main(void) {
  float weights[] = {1, 2};
  const float gradient[] = {2, -4};
  const numagrad_tensor tensor = numagrad_tensor_make(weights, 2);
  const void* gradients[] = {gradient};

  numagrad_solver* solver = NULL;
  const bool failed = numagrad_solver_create("base_lr: 0.25", NULL, &solver) ||
                      numagrad_solver_add_tensors(solver, &tensor, 1) ||
                      numagrad_solver_step(solver, gradients, 1, NULL, NULL);
  if (failed) fprintf(stderr, "%s\n", numagrad_last_error());
  numagrad_solver_destroy(solver);
  printf("%g %g\n", weights[0], weights[1]);
  return failed;
}
