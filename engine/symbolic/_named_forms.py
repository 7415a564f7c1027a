"""The table of curves that the sciences have names for: general families, by field.

`x` and `z` are columns, and other names are constants. One that multiplies a whole term may have
either sign, and so may a location or a letter of `SIGNED`. All others are positive.
"""

from typing import NamedTuple

LOCATIONS = frozenset({"x0", "x1", "x2", "mu"})
SIGNED = LOCATIONS | {"a", "b", "c", "d", "e", "f", "g", "phi"}
# Where two constants can change places, the first of these is the smaller.
RISING = (("ke", "ka"), ("k2", "k1"), ("k3", "k2"), ("k2", "k1"), ("K1", "K2"), ("x1", "x2"))
# Half of the prior goes to the forms that every field meets, and a tenth to the usual ones of each.
COMMON_NATS, _USUAL_NATS, _RARE_NATS = 3.8, 6.0, 8.5


class NamedForm(NamedTuple):
    name: str
    text: str
    nats: float  # of the prior: the rarer it is, the more


_COMMON = {
    "general": {
        "proportion": "a*x",
        "straight line": "a + b*x",
        "quadratic": "a + b*x + c*x**2",
        "power law": "A*x**b",
        "logarithm": "a + b*log(x)",
        "inverse proportion": "A/x",
        "exponential decay": "A*exp(-k*x)",
        "exponential growth": "A*exp(k*x)",
        "exponential rise to a plateau": "A*(1 - exp(-k*x))",
        "exponential approach to a level": "y0 + A*exp(-k*x)",
        "hyperbolic decay": "A/(K + x)",
        "broken stick": "a + b*x + c*max(x - x0, 0)",
    },
    "chemistry": {
        "Michaelis–Menten (Langmuir)": "Vmax*x/(Km + x)",
        "Arrhenius": "A*exp(-B/x)",
        "Gaussian peak": "A*exp(-(x - mu)**2/(2*sigma**2))",
        "Lorentzian peak": "A/(1 + ((x - x0)/gamma)**2)",
    },
    "biology": {
        "logistic": "K/(1 + exp(-r*(x - x0)))",
        "falling logistic": "K/(1 + exp(r*(x - x0)))",
        "Gompertz": "A*exp(-B*exp(-k*x))",
    },
    "pharmacology": {
        "Hill": "Emax*x**n/(K**n + x**n)",
        "inhibitory Hill": "E0/(1 + (x/K)**n)",
        "four-parameter logistic": "Einf + (E0 - Einf)/(1 + (x/K)**n)",
        "two-phase decay": "A1*exp(-k1*x) + A2*exp(-k2*x)",
        "Bateman": "A*(exp(-ke*x) - exp(-ka*x))",
    },
    "engineering": {
        "sine wave": "A*sin(omega*x + phi)",
        "damped oscillation": "A*exp(-k*x)*cos(omega*x + phi)",
    },
}
_USUAL = {
    "general": {
        "cubic": "a + b*x + c*x**2 + d*x**3",
        "quadratic through the origin": "b*x + c*x**2",
        "square root": "A*sqrt(x)",
        "inverse square": "A/x**2",
        "shifted power law": "A*(x + K)**b",
        "power law from a threshold": "A*(x - x0)**b",
        "power law with a cutoff": "A*x**b*exp(-k*x)",
        "rational, 1/1": "(a + b*x)/(1 + c*x)",
        "line up to a plateau": "a + b*min(x, x0)",
        "line from a threshold": "a + b*max(x - x0, 0)",
    },
    "chemistry": {
        "substrate inhibition (Haldane)": "Vmax*x/(Km + x + x**2/Ki)",
        "competitive inhibition": "Vmax*x/(Km*(1 + z/Ki) + x)",
        "uncompetitive inhibition": "Vmax*x/(Km + x*(1 + z/Ki))",
        "noncompetitive inhibition": "Vmax*x/((Km + x)*(1 + z/Ki))",
        "mixed inhibition": "Vmax*x/(Km*(1 + z/Ki) + x*(1 + z/Ku))",
        "ping-pong mechanism": "Vmax*x*z/(Ka*z + Kb*x + x*z)",
        "Andrade (van 't Hoff)": "A*exp(B/x)",
        "Antoine": "A*exp(-B/(x + c))",
        "Vogel–Fulcher–Tammann": "A*exp(B/(x - c))",
        "Avrami (Weibull)": "A*(1 - exp(-(x/tau)**n))",
        "stretched exponential": "A*exp(-(x/tau)**beta)",
        "Henderson–Hasselbalch": "a + b/(1 + 10**(x0 - x))",
        "van Deemter": "A + B/x + C*x",
        "log-normal peak": "A*exp(-log(x/M)**2/(2*sigma**2))",
    },
    "biology": {
        "Richards": "K/(1 + exp(-r*(x - x0)))**m",
        "Chapman–Richards": "A*(1 - exp(-k*x))**m",
        "Ricker": "A*x*exp(-k*x)",
        "linear-quadratic survival": "A*exp(-alpha*x - beta*x**2)",
    },
    "pharmacology": {
        "five-parameter logistic": "Einf + (E0 - Einf)/(1 + (x/K)**n)**m",
        "Emax with a baseline": "E0 + Emax*x/(EC50 + x)",
        "two-site binding": "B1*x/(K1 + x) + B2*x/(K2 + x)",
        "total binding": "Bmax*x/(Kd + x) + NS*x",
        "three-phase decay": "A1*exp(-k1*x) + A2*exp(-k2*x) + A3*exp(-k3*x)",
        "two-phase association": "A1*(1 - exp(-k1*x)) + A2*(1 - exp(-k2*x))",
        "probit": "A*(1 + erf((x - mu)/w))",
    },
    "engineering": {
        "Hall–Petch": "a + b/sqrt(x)",
        "Shockley diode": "I0*(exp(x/V) - 1)",
        "low-pass response": "A/sqrt(1 + (x/fc)**2)",
        "resonance": "A/sqrt((f0**2 - x**2)**2 + (gamma*x)**2)",
    },
}
_RARE = {
    "general": {
        "quartic": "a + b*x + c*x**2 + d*x**3 + e*x**4",
        "shifted logarithm": "A*log(1 + x/K)",
        "two power laws": "A1*x**b + A2*x**c",
        "log-parabola": "A*x**(b + c*log(x))",
        "rational, 0/2": "A/(1 + b*x + c*x**2)",
        "rational, 1/2": "(a + b*x)/(1 + c*x + d*x**2)",
        "rational, 2/1": "(a + b*x + c*x**2)/(1 + d*x)",
        "rational, 2/2": "(a + b*x + c*x**2)/(1 + d*x + e*x**2)",
        "rational, 3/3": "(a + b*x + c*x**2 + d*x**3)/(1 + e*x + f*x**2 + g*x**3)",
        "two broken sticks": "a + b*x + c*max(x - x1, 0) + d*max(x - x2, 0)",
        "plateau and then decay": "A*exp(-k*max(x - x0, 0))",
        "softplus": "A*log(1 + exp(k*(x - x0)))",
        "exponential and line": "A*exp(-k*x) + b*x",
    },
    "chemistry": {
        "ternary-complex mechanism": "Vmax*x*z/(Kab + Ka*z + Kb*x + x*z)",
        "Langmuir–Hinshelwood": "A*x/(1 + K*x)**2",
        "bimolecular Langmuir–Hinshelwood": "A*x*z/(1 + Ka*x + Kb*z)**2",
        "Tóth isotherm": "Q*x/(K**n + x**n)**(1/n)",
        "Redlich–Peterson isotherm": "A*x/(1 + (K*x)**n)",
        "BET isotherm": "Q*x/((1 - x/P)*(1 + C*x/P))",
        "Dubinin–Radushkevich isotherm": "Q*exp(-B*log(P/x)**2)",
        "modified Arrhenius": "A*x**b*exp(-B/x)",
        "Eyring": "A*x*exp(-B/x)",
        "Kirchhoff": "a + b/x + c*log(x)",
        "bell-shaped pH profile": "A/(1 + 10**(x1 - x) + 10**(x - x2))",
        "Stern–Volmer, static and dynamic": "A*(1 + K*x)*exp(V*x)",
        "Debye–Hückel": "A*sqrt(x)/(1 + B*sqrt(x))",
        "Kohlrausch": "a + b*sqrt(x)",
        "Jones–Dole": "a + b*sqrt(x) + c*x",
        "Morse potential": "D*(1 - exp(-k*(x - x0)))**2",
        "Lennard-Jones potential": "A/x**12 - B/x**6",
        "pseudo-Voigt peak": "A1*exp(-(x - x0)**2/w**2) + A2/(1 + (x - x0)**2/w**2)",
        "Pearson VII peak": "A/(1 + ((x - x0)/w)**2)**m",
    },
    "biology": {
        "von Bertalanffy, for weight": "W*(1 - exp(-k*(x - x0)))**3",
        "Gompertz survival": "A*exp(-B*exp(k*x))",
        "Holling type III": "A*x**2/(K**2 + x**2)",
        "Jassby–Platt": "P*tanh(x/K)",
        "photoinhibition (Platt)": "P*(1 - exp(-x/K))*exp(-k*x)",
        "non-rectangular hyperbola": "A*(x + K - sqrt((x + K)**2 - 4*theta*K*x))",
        "multi-target survival": "A*(1 - (1 - exp(-x/D0))**n)",
        "Brière": "A*x*(x - x1)*sqrt(x2 - x)",
        "Beddington–DeAngelis": "A*x/(1 + B*x + C*z)",
    },
    "pharmacology": {
        "hormesis (Brain–Cousens)": "(a + b*x)/(1 + (x/K)**n)",
        "Bateman with a lag": "A*(exp(-ke*max(x - x0, 0)) - exp(-ka*max(x - x0, 0)))",
    },
    "engineering": {
        "Cauchy dispersion": "a + b/x**2",
        "Sellmeier": "A*sqrt(1 + B*x**2/(x**2 - C))",
        "Butler–Volmer": "I0*(exp(x/Va) - exp(-x/Vc))",
        "Steinhart–Hart": "A/(1 + b*log(x) + c*log(x)**3)",
        "high-pass response": "A*x/sqrt(fc**2 + x**2)",
        "Debye loss peak": "A*x/(1 + (tau*x)**2)",
        "critically damped step": "A*(1 - (1 + k*x)*exp(-k*x))",
        "Carreau": "A*(1 + (tau*x)**2)**b",
        "Casson": "A*(sqrt(K) + sqrt(x))**2",
        "critical power law": "A*(Tc - x)**b",
        "sum in quadrature": "A*sqrt(K**2 + x**2)",
        "Planck, by frequency": "A*x**3/(exp(x/K) - 1)",
        "Planck, by wavelength": "A/(x**5*(exp(K/x) - 1))",
        "Rayleigh": "A*x*exp(-x**2/(2*sigma**2))",
        "Maxwell–Boltzmann": "A*x**2*exp(-x**2/(2*sigma**2))",
        "Weibull density": "A*x**(n - 1)*exp(-(x/tau)**n)",
        "Gumbel peak": "A*exp(-(x - mu)/w - exp(-(x - mu)/w))",
        "logistic peak": "A*exp(-(x - mu)/w)/(1 + exp(-(x - mu)/w))**2",
        "asymmetric logistic peak": "A*exp(-k*x)/(1 + exp(-r*(x - x0)))",
        "Varshni": "E0 - alpha*x**2/(x + beta)",
        "Debye heat capacity": "gamma*x + beta*x**3",
    },
}
NAMED_FORMS = tuple(
    NamedForm(name, text, nats)
    for nats, table in ((COMMON_NATS, _COMMON), (_USUAL_NATS, _USUAL), (_RARE_NATS, _RARE))
    for forms in table.values()
    for name, text in forms.items()
)
