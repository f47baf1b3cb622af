package main

import (
	"math"
	"math/rand/v2"
	"testing"
)

func near(a, b float64) bool { return math.Abs(a-b) < 0.002 }

func TestComparePairsRounds(t *testing.T) {
	// The shared rounds have ratios of 1/4, 1/2 and 1, on a drifting baseline.
	baseline := map[int]float64{0: 400, 1: 5, 2: 2000, 4: 30}
	values := map[int]float64{0: 100, 2: 1000, 4: 30, 5: 1}
	factor := math.Pow(2, 4.303/math.Sqrt(3))

	c, ok := compare(values, baseline, setups{0}, higherIsBetter)
	if !ok || c.Rounds != 3 || !near(c.Ratio, 0.5) || !near(c.Interval[0], 0.5/factor) || !near(c.Interval[1], 0.5*factor) {
		t.Errorf("got %v over %d rounds", c, c.Rounds)
	}
	if c, _ := compare(values, baseline, setups{0}, lowerIsBetter); !near(c.Ratio, 2) {
		t.Errorf("half the time should be twice the speed, not %v", c)
	}
	if c, ok := compare(map[int]float64{1: 4}, baseline, setups{0}, higherIsBetter); !ok || c.Interval != nil {
		t.Errorf("one round gave %v, %v", c, ok)
	}
	if _, ok := compare(map[int]float64{3: 4}, baseline, setups{0}, higherIsBetter); ok {
		t.Error("compared without a shared round")
	}
}

func TestIntervalCoversTheTruth(t *testing.T) {
	const truth, trials = 0.8, 4000
	random := rand.New(rand.NewPCG(1, 2))
	for _, rounds := range []int{2, 3, 8, 12, 40} {
		covered := 0
		for range trials {
			values, baseline := map[int]float64{}, map[int]float64{}
			for round := range rounds {
				drift := 1000 + 1000*random.Float64()
				baseline[round] = drift * math.Exp(0.1*random.NormFloat64())
				values[round] = truth * drift * math.Exp(0.1*random.NormFloat64())
			}
			if c, _ := compare(values, baseline, setups{0}, higherIsBetter); c.Interval[0] < truth && truth < c.Interval[1] {
				covered++
			}
		}
		if share := float64(covered) / trials; share < 0.935 || share > 0.965 {
			t.Errorf("with %d rounds the interval covered the truth in %.3f of the trials", rounds, share)
		}
	}
}

// Each new cluster is a little faster or slower for all its rounds.
func TestIntervalCoversTheLuckOfASetup(t *testing.T) {
	const truth, trials, count, rounds = 0.8, 2000, 6, 10
	random := rand.New(rand.NewPCG(3, 4))
	covered := 0
	for range trials {
		values, baseline := map[int]float64{}, map[int]float64{}
		var on setups
		for range count {
			on = append(on, len(values))
			luck := 0.05 * random.NormFloat64()
			for range rounds {
				round := len(values)
				baseline[round], values[round] = 1, truth*math.Exp(luck+0.02*random.NormFloat64())
			}
		}
		c, _ := compare(values, baseline, on, higherIsBetter)
		if c.Setups != count || c.Rounds != count*rounds {
			t.Fatalf("%d setups and %d rounds", c.Setups, c.Rounds)
		}
		if c.Interval[0] < truth && truth < c.Interval[1] {
			covered++
		}
	}
	if share := float64(covered) / trials; share < 0.935 || share > 0.965 {
		t.Errorf("the interval covered the truth in %.3f of the trials", share)
	}
}

func TestStudent(t *testing.T) {
	for freedom, want := range map[int]float64{1: 12.706, 10: 2.228, 11: 2.201, 30: 2.042, 120: 1.980} {
		if got := student95(freedom); !near(got, want) {
			t.Errorf("student95(%d) = %v, want %v", freedom, got, want)
		}
	}
}

func TestPercentile(t *testing.T) {
	var values []float64
	for i := 200; i > 0; i-- {
		values = append(values, float64(i))
	}
	if many, one := percentile(values, 99), percentile([]float64{7}, 99); many != 198 || one != 7 {
		t.Errorf("got %v and %v", many, one)
	}
}
