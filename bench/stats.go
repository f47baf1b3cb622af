package main

import (
	"maps"
	"math"
	"slices"
)

// comparison is a contender's speed as a share of another's. Above 1 is
// better, whichever way the metric points.
type comparison struct {
	Against  string      `json:"against"`
	Ratio    float64     `json:"ratio"`
	Interval *[2]float64 `json:"interval_95,omitempty"` // nil after one round
	Rounds   int         `json:"rounds"`
	Setups   int         `json:"setups,omitempty"` // if the interval is between them
}

// setups lists the first round on each new set of clusters and files.
type setups []int

// of returns the setup on which a round ran.
func (s setups) of(round int) int {
	after, _ := slices.BinarySearch(s, round+1)
	return after - 1
}

// compare takes the geometric mean of the ratios within each round, which
// cancels the drift between rounds, and Student's interval on their logarithms.
// Rounds on one setup share its luck, so if there are several, each counts once.
func compare(values, baseline map[int]float64, on setups, s sense) (comparison, bool) {
	var logs []float64
	bySetup := map[int][]float64{}
	for _, round := range slices.Sorted(maps.Keys(values)) {
		if base, ok := baseline[round]; ok {
			l := math.Log(values[round] / base)
			if s == lowerIsBetter {
				l = -l
			}
			logs = append(logs, l)
			bySetup[on.of(round)] = append(bySetup[on.of(round)], l)
		}
	}
	if len(logs) == 0 {
		return comparison{}, false
	}
	c := comparison{Rounds: len(logs)}
	if len(bySetup) > 1 {
		c.Setups, logs = len(bySetup), nil
		for _, setup := range slices.Sorted(maps.Keys(bySetup)) {
			logs = append(logs, mean(bySetup[setup]))
		}
	}
	centre, n := mean(logs), float64(len(logs))
	c.Ratio = math.Exp(centre)
	if len(logs) > 1 {
		var squares float64
		for _, l := range logs {
			squares += (l - centre) * (l - centre)
		}
		margin := student95(len(logs)-1) * math.Sqrt(squares/(n-1)/n)
		c.Interval = &[2]float64{math.Exp(centre - margin), math.Exp(centre + margin)}
	}
	return c, true
}

// student95 is the two-sided 95% point of Student's t distribution.
func student95(freedom int) float64 {
	table := []float64{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228}
	if freedom <= len(table) {
		return table[freedom-1]
	}
	// The Cornish-Fisher expansion is good to three decimals from here on.
	f := float64(freedom)
	return 1.95996 + 2.37227/f + 2.8225/(f*f) + 2.5558/(f*f*f)
}

func mean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func geometricMean(values []float64) float64 {
	logs := make([]float64, len(values))
	for i, v := range values {
		logs[i] = math.Log(v)
	}
	return math.Exp(mean(logs))
}

// percentile returns the nearest-rank percentile of at least one value.
func percentile(values []float64, percent int) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[(len(sorted)*percent+99)/100-1]
}
