"""The sensitivities of an initial value problem.

A solver controls the error of the solution alone, and strides over an equilibrium whose sensitivities are busy. So the
problem is solved again beside *probes*, which are its sensitivities in random directions. The steps of that solution
serve every derivative. Their Runge-Kutta equations are one large system, which is differentiated like any root.

| module       | its job                                                                    |
|--------------|----------------------------------------------------------------------------|
| `flow`       | the whole of it, in segments of bounded size                               |
| `checks`     | refuse a jump that moves, and a solution that differs from the solver's    |
| `course`     | the tolerances, and where steps must be short                              |
| `stiff`      | the steps and the linear equations of large stiff systems                  |
| `stepping`   | the controller, and the steps of other systems; it is compiled             |
| `equations`  | the linear equations of those steps, forwards and backwards; compiled too  |
| `systems`    | the right-hand side with its derivatives                                   |
| `reports`    | what the solver was told and has found                                     |
| `path`       | where the solver went                                                      |
| `polynomials`| the solution between the steps                                             |
| `methods`    | the Runge-Kutta methods                                                    |
"""
