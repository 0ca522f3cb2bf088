% Special functions for generated MATLAB. Each is NaN outside the range in which it is accurate.

function y = maximum(a, b)
y = pick(isnan(a) | a > b, a, b);
end

function y = minimum(a, b)
y = pick(isnan(a) | a < b, a, b);
end

function y = heaviside(x, at_zero)
y = pick(x == 0, at_zero, (1 + sign(x)) / 2);
end

function y = dirac(x)
y = pick(x == 0, NaN, 0 * x);
end

function y = sign_bit(x)
% The sign of a number that may have underflowed to a signed zero.
y = 1 - 2 * (x < 0 | 1 ./ x < 0);
end

function y = log_in_range(x)
y = pick(abs(x) > 1e-290 & abs(x) < Inf, log(abs(x)), NaN);
end

function y = logaddexp(a, b)
y = maximum(a, b) + log1p(exp(-abs(pick(a == b, 0, a - b))));
end

function y = log_sub_exp(a, b)
gap = pick(b == -Inf, -Inf, pick(b > a, NaN, b - a));
y = a + pick(gap > -1, log(-expm1(gap)), log1p(-exp(gap)));
end

function y = log_total(logs)
peak = max([logs(:); -realmax]);
y = peak + log(sum(exp(logs(:) - peak)));
end

function y = log_gamma(x)
% log |gamma(x)|, by reflection for a negative x.
y = gammaln(pick(x < 0, 1 - x, x));
y = pick(x < 0, log(pi ./ abs(sin(pi * (x - round(x))))) - y, y);
end

function y = gammasgn(x)
y = 1 - 2 * (x < 0 & mod(floor(x), 2) == 1);
end

function y = loggamma(x)
y = pick(x < 0, NaN, log_gamma(real_only(x)));
end

function y = polygamma(order, x)
in_range = x > 0 & order >= 0 & order == round(order);
y = pick(in_range, pointwise(@psi, pick(in_range, order, 0), pick(in_range, x, 1)), NaN);
end

function y = log_beta(a, b)
y = log_gamma(a) + log_gamma(b) - log_gamma(a + b);
end

function y = beta_function(a, b)
y = gammasgn(a) .* gammasgn(b) .* gammasgn(a + b) .* exp(log_beta(a, b));
end

function y = log_binomial(n, k)
y = log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1);
end

function y = binom(n, k)
y = gammasgn(n + 1) .* gammasgn(k + 1) .* gammasgn(n - k + 1) .* exp(log_binomial(n, k));
y = pick(n == round(n) & k == round(k), round(y), y);
end

function y = log_erfc(x)
y = pick(x > 0.5, log(erfcx(x)) - x .^ 2, log1p(-erf(x)));
end

function y = log_besseli(order, x)
y = log_in_range(pointwise(@(n, z) besseli(n, z, 1), order, x)) + abs(x);
y = pick(x == 0 & order > 0, -Inf, y);
end

function y = log_besselk(order, x)
y = pick(x > 0, log_in_range(pointwise(@(n, z) besselk(n, z, 1), order, x)) - x, NaN);
end

function y = spherical_bessel(order, x)
y = sqrt(pi ./ (2 * abs(x))) .* pointwise(@besselj, order + 0.5, abs(x));
y = pick(x == 0, 0 .^ order, y .* sign(x) .^ order);
end

function y = log_incomplete_gamma(a, x, tail)
in_range = a > 0 & x >= 0;
[a, x] = deal(pick(in_range, a, 1), pick(in_range, x, 1));
share = pointwise(@(s, z) gammainc(z, s, tail), a, x);
y = gammaln(a) + log(share);
if any(share(:) < 1e-290)
    scaled = pointwise(@(s, z) gammainc(z, s, ['scaled', tail]), a, x);
    y = pick(share < 1e-290, log(scaled ./ a) + a .* log(x) - x, y);
end
y = pick(in_range, y, NaN);
end

function y = log_lowergamma(a, x)
y = log_incomplete_gamma(a, x, 'lower');
end

function y = log_uppergamma(a, x)
y = log_incomplete_gamma(a, x, 'upper');
end

function y = lower_gamma(a, x)
y = exp(log_lowergamma(a, x));
end

function y = upper_gamma(a, x)
y = exp(log_uppergamma(a, x));
end

function y = normal_logcdf(z)
y = pick(z > 0, log1p(-erfc(z / sqrt(2)) / 2), log_erfc(-z / sqrt(2)) - log(2));
end

function y = normal_loginterval(a, b)
[a, b] = deal(pick(a + b > 0, -b, a), pick(a + b > 0, -a, b));
central = log(pick(a > b, NaN, erf(b / sqrt(2)) - erf(a / sqrt(2))) / 2);
central = pick(b > 1, log1p(-(erfc(-a / sqrt(2)) + erfc(b / sqrt(2))) / 2), central);
y = pick(b > -1, central, log_sub_exp(normal_logcdf(b), normal_logcdf(a)));
end

function j = mixture_terms(peak)
if peak > 1e6
    error('postselect:limit', 'a noncentral law needs over 1e6 terms here; use postselect');
end
j = 0:ceil(peak + 40 * sqrt(peak) + 100);
end

function y = log_mixture(kind, x, shapes, m, steps, first_sf, last_cdf)
% A Poisson mixture of laws with these shapes. Each central cdf is the next one plus a step.
j = 0:numel(steps) - 1;
weights = pick(j == 0, 0, j * log(m)) - m - gammaln(j + 1);
if strcmp(kind, 'pdf')
    y = log_total(weights + steps + log(shapes / x));
elseif strcmp(kind, 'slope')
    y = log_total(weights + steps) - log(2);
else
    below = fliplr(log_running_total([last_cdf, fliplr(steps)]));
    above = log_running_total([first_sf, steps]);
    cdf = log_total(weights + below(1:end - 1));
    sf = log_total(weights + above(1:end - 1));
    y = min(cdf, sf);
    if (cdf < sf) ~= strcmp(kind, 'cdf')
        y = log1p(-exp(y));
    end
end
end

function logs = log_running_total(logs)
for k = 2:numel(logs)
    logs(k) = max(logs(k - 1), logs(k)) + log1p(exp(-abs(logs(k - 1) - logs(k))));
end
end

function y = log_at_edge(kind, x, a, m)
if isnan(x) || ~(a > 0 && m >= 0) || (strcmp(kind, 'pdf') && x == 0 && a <= 1)
    y = NaN;
else
    y = log(double(strcmp(kind, 'cdf') && x > 0 || strcmp(kind, 'sf') && x <= 0));
end
end

function y = ncx2_log(kind, x, df, nc)
[a, m] = deal(df / 2, nc / 2);
if ~(x > 0 && x < Inf && a > 0 && m >= 0)
    y = log_at_edge(kind, x, a, m);
    return
end
shapes = a + mixture_terms(max(x / 2, m));
steps = shapes * log(x / 2) - x / 2 - gammaln(shapes + 1);
y = log_mixture(kind, x, shapes, m, steps, log_uppergamma(a, x / 2) - gammaln(a), -Inf);
end

function y = ncx2_logpdf(x, df, nc)
y = pointwise(@(p, q, r) ncx2_log('pdf', p, q, r), x, df, nc);
end

function y = ncx2_logcdf(x, df, nc)
y = pointwise(@(p, q, r) ncx2_log('cdf', p, q, r), x, df, nc);
end

function y = ncx2_logsf(x, df, nc)
y = pointwise(@(p, q, r) ncx2_log('sf', p, q, r), x, df, nc);
end

function y = ncx2_loginterval(low, high, df, nc)
[below, above] = deal(ncx2_logcdf(high, df, nc), ncx2_logsf(low, df, nc));
from_below = log_sub_exp(below, ncx2_logcdf(low, df, nc));
y = pick(below < above, from_below, log_sub_exp(above, ncx2_logsf(high, df, nc)));
end

function y = marcum_q(m, a, b)
y = exp(ncx2_logsf(b .* b, 2 * m, a .* a));
end

function y = log_beta_cdf(p, q, u, v)
if u < v
    y = log(betainc(u, p, q));
else
    y = log(betainc(v, q, p, 'upper'));
end
if y < -230
    % A continued fraction, which is short this far out.
    [gap, rest] = deal(p * v - q * u + 1, 0);
    for n = 16:-1:1
        part = n * (q - n) * u / (p + 2 * n - 1);
        below = n + part + (p + n) * (gap + n * (1 + v)) / (p + 2 * n + 1) + rest;
        rest = (p + n - 1) * (p + q + n - 1) * u * part / (p + 2 * n - 1) / below;
    end
    y = p * log(u) + q * log(v) - log_beta(p, q) - log(p * gap / (p + 1) + rest);
end
end

function y = ncf_log(kind, x, dfn, dfd, nc)
[a, b, m] = deal(dfn / 2, dfd / 2, nc / 2);
if ~(x > 0 && x < Inf && a > 0 && b > 0 && m >= 0)
    y = log_at_edge(kind, x, a * (b > 0), m);
    return
end
[u, v] = deal(a * x / (a * x + b), b / (a * x + b));
shapes = a + mixture_terms(m + sqrt(m * u * (a + b)));
steps = shapes * log(u) + b * log(v) - log_beta(shapes, b) - log(shapes);
y = log_mixture(kind, x, shapes, m, steps, log_beta_cdf(b, a, v, u), ...
    log_beta_cdf(shapes(end) + 1, b, u, v));
end

function y = ncf_logpdf(x, dfn, dfd, nc)
y = pointwise(@(p, q, r, s) ncf_log('pdf', p, q, r, s), x, dfn, dfd, nc);
end

function y = ncf_logcdf(x, dfn, dfd, nc)
y = pointwise(@(p, q, r, s) ncf_log('cdf', p, q, r, s), x, dfn, dfd, nc);
end

function y = ncf_logsf(x, dfn, dfd, nc)
y = pointwise(@(p, q, r, s) ncf_log('sf', p, q, r, s), x, dfn, dfd, nc);
end

function y = ncf_logslope(x, dfn, dfd, nc)
y = pointwise(@(p, q, r, s) ncf_log('slope', p, q, r, s), x, dfn, dfd, nc);
end
